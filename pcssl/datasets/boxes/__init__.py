"""Scenes whose objects are labelled by boxes."""

from .base import BoxDataset
from .kitti import KITTI
from .once import ONCE
from .scannet import ScanNetBoxes
from .sunrgbd import SUNRGBD

__all__ = ["KITTI", "ONCE", "SUNRGBD", "BoxDataset", "ScanNetBoxes"]
