"""Losses. Each reduces in float32, whatever the precision of its inputs."""

from .classification import CrossEntropyLoss
from .contrastive import NTXentLoss, SymmetricInfoNCELoss
from .matches import PointInfoNCELoss
from .regression import ChamferLoss, MSELoss, SmoothL1Loss
from .segmentation import SegmentationLoss
from .transport import EarthMoverLoss

__all__ = [
    "ChamferLoss",
    "CrossEntropyLoss",
    "EarthMoverLoss",
    "MSELoss",
    "NTXentLoss",
    "PointInfoNCELoss",
    "SegmentationLoss",
    "SmoothL1Loss",
    "SymmetricInfoNCELoss",
]
