"""Layouts on disk, as samples. z is up in all of them."""

from .arrays import ArrayDataset
from .base import PointDataset, build_dataset
from .loading import ordered_batches, training_loader
from .procedural import ProceduralShapes
from .shapenet55 import ShapeNet55

__all__ = [
    "ArrayDataset",
    "PointDataset",
    "ProceduralShapes",
    "ShapeNet55",
    "build_dataset",
    "ordered_batches",
    "training_loader",
]
