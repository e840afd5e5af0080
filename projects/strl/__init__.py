"""STRL: an encoder predicts what its slow copy makes of another view of the cloud."""

from .densify import RandomDensify
from .task import STRL

__all__ = ["STRL", "RandomDensify"]
