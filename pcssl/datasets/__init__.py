"""Layouts on disk, as samples. z is up in all of them."""

from .arrays import ArrayDataset
from .base import PointDataset
from .boxes import KITTI, ONCE, SUNRGBD, BoxDataset, BoxFolder, ScanNetBoxes
from .building import build_dataset
from .folder import FolderDataset
from .loading import TrainingLoader, collate, ordered_batches
from .modelnet import ModelNet, ModelNetFewShot
from .procedural import ProceduralRoomBoxes, ProceduralRooms, ProceduralShapes, ProceduralSweeps
from .reuse import reusing_datasets
from .sampler import SeededSampler
from .scanobjectnn import ScanObjectNN
from .scenes import S3DIS, ScanNet, SceneDataset, SceneFolder
from .shapenet import CrossPointShapeNet, ShapeNet55
from .shapenet_part import ShapeNetPart

__all__ = [
    "KITTI",
    "ONCE",
    "S3DIS",
    "SUNRGBD",
    "ArrayDataset",
    "BoxDataset",
    "BoxFolder",
    "CrossPointShapeNet",
    "FolderDataset",
    "ModelNet",
    "ModelNetFewShot",
    "PointDataset",
    "ProceduralRoomBoxes",
    "ProceduralRooms",
    "ProceduralShapes",
    "ProceduralSweeps",
    "ScanNet",
    "ScanNetBoxes",
    "ScanObjectNN",
    "SceneDataset",
    "SceneFolder",
    "SeededSampler",
    "ShapeNet55",
    "ShapeNetPart",
    "TrainingLoader",
    "build_dataset",
    "collate",
    "ordered_batches",
    "reusing_datasets",
]
