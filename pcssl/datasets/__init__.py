"""Layouts on disk, as samples. z is up in all of them."""

from .arrays import ArrayDataset
from .auto import ConfigRequest
from .base import Listing, PointDataset
from .boxes import KITTI, ONCE, SUNRGBD, BoxDataset, ScanNetBoxes
from .building import build_dataset
from .concat import ConcatDataset
from .folder import BoxFolder, FolderDataset, SceneFolder
from .loading import TrainingLoader, ordered_batches
from .modelnet import ModelNet, ModelNetFewShot
from .procedural import ProceduralRoomBoxes, ProceduralRooms, ProceduralShapes, ProceduralSweeps
from .reuse import reusing_datasets
from .scanobjectnn import ScanObjectNN
from .scenes import S3DIS, ScanNet, SceneDataset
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
    "ConcatDataset",
    "ConfigRequest",
    "CrossPointShapeNet",
    "FolderDataset",
    "Listing",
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
    "ShapeNet55",
    "ShapeNetPart",
    "TrainingLoader",
    "build_dataset",
    "ordered_batches",
    "reusing_datasets",
]
