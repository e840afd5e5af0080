"""Preprocessing acts on one cloud as it is loaded; augmentations act on a batch, on any device."""

from .augmentations import (
    Augmentation,
    RandomJitter,
    RandomPointDropout,
    RandomRotate,
    RandomScale,
    RandomShift,
    RandomTilt,
    ShufflePoints,
)
from .pose import AlignAxes, NormalizeKeepingSize
from .preprocessing import (
    CloudTransform,
    NormalizeToUnitBall,
    Preprocessing,
    SampleFarthestPoints,
    SamplePoints,
    SampleSurface,
    TransformConfigs,
)

__all__ = [
    "AlignAxes",
    "Augmentation",
    "CloudTransform",
    "NormalizeKeepingSize",
    "NormalizeToUnitBall",
    "Preprocessing",
    "RandomJitter",
    "RandomPointDropout",
    "RandomRotate",
    "RandomScale",
    "RandomShift",
    "RandomTilt",
    "SampleFarthestPoints",
    "SamplePoints",
    "SampleSurface",
    "ShufflePoints",
    "TransformConfigs",
]
