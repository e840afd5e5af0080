"""What sits between a backbone's features and a loss."""

from .base import Head
from .classifier import ClassifierHead
from .mlp import MLPProjector
from .parts import PartHead, PartMLPHead, PropagationHead
from .points import PointHead

__all__ = [
    "ClassifierHead",
    "Head",
    "MLPProjector",
    "PartHead",
    "PartMLPHead",
    "PointHead",
    "PropagationHead",
]
