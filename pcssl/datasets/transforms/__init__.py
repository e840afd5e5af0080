"""Preprocessing acts on one cloud as it is loaded; augmentations act on a batch, on any device."""

from .augmentations import (
    Augmentation,
    ElasticDistortion,
    RandomAxisRotation,
    RandomFlip,
    RandomJitter,
    RandomPointDropout,
    RandomRotate,
    RandomScale,
    RandomShift,
    RandomTilt,
    RandomTurn,
    Renormalize,
    ShufflePoints,
)
from .base import CloudTransform
from .cleaning import (
    Denoise,
    Downsample,
    EstimateNormals,
    HighPass,
    LowPass,
    RemoveOutliers,
    VoxelDownsample,
)
from .colors import RandomAutoContrast, RandomColors, RandomIntensity
from .compose import Compose
from .crops import (
    RandomBall,
    RandomCuboid,
    RandomFirstReturns,
    RandomPatchDrop,
    RandomResample,
    RandomSubset,
    SimulatedView,
)
from .ground_window import GroundWindow
from .lifting import RandomLift
from .pose import AlignAxes, Measure, NormalizeKeepingSize
from .preprocessing import (
    NormalizeToUnitBall,
    Preprocessing,
    SampleFarthestPoints,
    SamplePoints,
    SampleSurface,
    TransformConfigs,
)
from .scanning import SimulatedScan
from .strays import RemoveStrays
from .warping import PointWOLF
from .windows import RoomWindow, SceneWindow

__all__ = [
    "AlignAxes",
    "Augmentation",
    "CloudTransform",
    "Compose",
    "Denoise",
    "Downsample",
    "ElasticDistortion",
    "EstimateNormals",
    "GroundWindow",
    "HighPass",
    "LowPass",
    "Measure",
    "NormalizeKeepingSize",
    "NormalizeToUnitBall",
    "PointWOLF",
    "Preprocessing",
    "RandomAutoContrast",
    "RandomAxisRotation",
    "RandomBall",
    "RandomColors",
    "RandomCuboid",
    "RandomFirstReturns",
    "RandomFlip",
    "RandomIntensity",
    "RandomJitter",
    "RandomLift",
    "RandomPatchDrop",
    "RandomPointDropout",
    "RandomResample",
    "RandomRotate",
    "RandomScale",
    "RandomShift",
    "RandomSubset",
    "RandomTilt",
    "RandomTurn",
    "RemoveOutliers",
    "RemoveStrays",
    "Renormalize",
    "RoomWindow",
    "SampleFarthestPoints",
    "SamplePoints",
    "SampleSurface",
    "SceneWindow",
    "ShufflePoints",
    "SimulatedScan",
    "SimulatedView",
    "TransformConfigs",
    "VoxelDownsample",
]
