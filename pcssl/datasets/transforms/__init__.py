"""Preprocessing acts on one cloud as it is loaded; augmentations act on a batch, on any device."""

from .augmentations import (
    Augmentation,
    RandomPointDropout,
    RandomRotate,
    RandomScale,
    RandomShift,
    RandomTilt,
)
from .preprocessing import NormalizeToUnitBall, Preprocessing, SamplePoints, TransformConfigs

__all__ = [
    "Augmentation",
    "NormalizeToUnitBall",
    "Preprocessing",
    "RandomPointDropout",
    "RandomRotate",
    "RandomScale",
    "RandomShift",
    "RandomTilt",
    "SamplePoints",
    "TransformConfigs",
]
