"""The commands, as Python functions."""

from .converting import convert
from .encoder import load_encoder
from .testing import test
from .training import train

__all__ = ["convert", "load_encoder", "test", "train"]
