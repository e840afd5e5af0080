"""Rooms and streets, whose labels belong to points."""

from .base import SceneDataset
from .s3dis import S3DIS
from .scannet import ScanNet

__all__ = ["S3DIS", "ScanNet", "SceneDataset"]
