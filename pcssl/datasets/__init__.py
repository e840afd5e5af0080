"""Layouts on disk, as samples. z is up in all of them."""

from .arrays import ArrayDataset
from .base import PointDataset
from .building import build_dataset
from .folder import FolderDataset
from .loading import TrainingLoader, ordered_batches
from .modelnet import ModelNet, ModelNetFewShot
from .procedural import ProceduralRooms, ProceduralShapes
from .reuse import reusing_datasets
from .scanobjectnn import ScanObjectNN
from .scenes import S3DIS, ScanNet, SceneDataset, SceneFolder
from .shapenet import CrossPointShapeNet, ShapeNet55
from .shapenet_part import ShapeNetPart

__all__ = [
    "S3DIS",
    "ArrayDataset",
    "CrossPointShapeNet",
    "FolderDataset",
    "ModelNet",
    "ModelNetFewShot",
    "PointDataset",
    "ProceduralRooms",
    "ProceduralShapes",
    "ScanNet",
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
