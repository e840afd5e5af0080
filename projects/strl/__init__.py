"""STRL: BYOL on point clouds, in which an online network predicts an EMA target network."""

from .densify import RandomDensify
from .task import STRL

__all__ = ["STRL", "RandomDensify"]
