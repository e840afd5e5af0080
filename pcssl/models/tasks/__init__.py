"""Whole trainable models."""

from .autoencoding import PatchFilling
from .base import Task, load_task
from .classification import Classification, PartSegmentation
from .detection import Detection
from .forest_classification import ForestClassification
from .forest_segmentation import ForestSegmentation
from .masking import MaskingTask
from .regression import Regression
from .scenes import SceneTask
from .segmentation import Labelling, PointGroup, SemanticSegmentation
from .supervised import SupervisedTask

__all__ = [
    "Classification",
    "Detection",
    "ForestClassification",
    "ForestSegmentation",
    "Labelling",
    "MaskingTask",
    "PartSegmentation",
    "PatchFilling",
    "PointGroup",
    "Regression",
    "SceneTask",
    "SemanticSegmentation",
    "SupervisedTask",
    "Task",
    "load_task",
]
