"""What sits between a backbone's features and a loss."""

from .base import Head
from .mlp import MLPProjector

__all__ = ["Head", "MLPProjector"]
