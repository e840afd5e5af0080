"""Whole trainable models."""

from .autoencoding import PatchFilling
from .base import Task, load_task
from .classification import Classification, PartSegmentation
from .detection import Detection
from .discrete_vae import DiscreteVAE
from .forest_classification import ForestClassification
from .forest_segmentation import ForestSegmentation
from .masking import MaskingTask
from .multi_scale import MultiScaleFilling
from .regression import Regression
from .scenes import SceneTask
from .segmentation import Labelling, PointGroup, SemanticSegmentation
from .supervised import SupervisedTask

__all__ = [
    "Classification",
    "Detection",
    "DiscreteVAE",
    "ForestClassification",
    "ForestSegmentation",
    "Labelling",
    "MaskingTask",
    "MultiScaleFilling",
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
