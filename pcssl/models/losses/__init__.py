"""Losses. Each reduces in float32, whatever the precision of its inputs."""

from .classification import CrossEntropyLoss
from .contrastive import NTXentLoss, SymmetricInfoNCELoss
from .matches import PointInfoNCELoss
from .regression import ChamferLoss, MSELoss
from .segmentation import SegmentationLoss

__all__ = [
    "ChamferLoss",
    "CrossEntropyLoss",
    "MSELoss",
    "NTXentLoss",
    "PointInfoNCELoss",
    "SegmentationLoss",
    "SymmetricInfoNCELoss",
]
