"""The commands, as Python functions."""

from .comparing import compare
from .converting import convert
from .encoder import load_encoder
from .listing import shipped
from .testing import test
from .training import train

__all__ = ["compare", "convert", "load_encoder", "shipped", "test", "train"]
