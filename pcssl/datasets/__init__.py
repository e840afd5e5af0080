"""Layouts on disk, as samples. z is up in all of them."""

from typing import TYPE_CHECKING

from pcssl.lazy import lazy_names

if TYPE_CHECKING:
    from .auto import ConfigRequest
    from .base import Listing, PointDataset, Sample
    from .boxes import KITTI, ONCE, SUNRGBD, BoxDataset, ScanNetBoxes
    from .building import build_dataset
    from .concat import ConcatDataset
    from .folder import BoxFolder, FolderDataset, SceneFolder
    from .loading import TrainingLoader, collate, ordered_batches
    from .outdoor import ParisLille3D, Semantic3D, SemanticKITTI
    from .procedural import (
        EverydayShapes,
        ProceduralRoomBoxes,
        ProceduralRooms,
        ProceduralShapes,
        ProceduralSweeps,
    )
    from .reuse import reusing_datasets
    from .sampler import SeededSampler
    from .scenes import S3DIS, ScanNet, SceneDataset
    from .standard.arrays import ArrayDataset
    from .standard.modelnet import ModelNet, ModelNetFewShot
    from .standard.scanobjectnn import ScanObjectNN
    from .standard.shapenet import CrossPointShapeNet, ShapeNet55
    from .standard.shapenet_part import ShapeNetPart
else:
    __getattr__, __dir__ = lazy_names(__name__)

__all__ = [
    "KITTI",
    "ONCE",
    "S3DIS",
    "SUNRGBD",
    "ArrayDataset",
    "BoxDataset",
    "BoxFolder",
    "ConcatDataset",
    "ConfigRequest",
    "CrossPointShapeNet",
    "EverydayShapes",
    "FolderDataset",
    "Listing",
    "ModelNet",
    "ModelNetFewShot",
    "ParisLille3D",
    "PointDataset",
    "ProceduralRoomBoxes",
    "ProceduralRooms",
    "ProceduralShapes",
    "ProceduralSweeps",
    "Sample",
    "ScanNet",
    "ScanNetBoxes",
    "ScanObjectNN",
    "SceneDataset",
    "SceneFolder",
    "SeededSampler",
    "Semantic3D",
    "SemanticKITTI",
    "ShapeNet55",
    "ShapeNetPart",
    "TrainingLoader",
    "build_dataset",
    "collate",
    "ordered_batches",
    "reusing_datasets",
]
