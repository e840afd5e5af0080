"""Whole trainable models."""

from .base import Task, load_task
from .scenes import SceneTask
from .segmentation import Labelling, PointGroup, SemanticSegmentation
from .supervised import Classification, PartSegmentation, SupervisedTask

__all__ = [
    "Classification",
    "Labelling",
    "PartSegmentation",
    "PointGroup",
    "SceneTask",
    "SemanticSegmentation",
    "SupervisedTask",
    "Task",
    "load_task",
]
