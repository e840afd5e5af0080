"""From files to a task's predictions. A task names its inferencer, and `predict` runs it."""

from .base import Inferencer, SceneInferencer, TableInferencer
from .classification import ClassificationInferencer
from .detection import DetectionInferencer
from .regression import RegressionInferencer
from .segmentation import SegmentationInferencer

__all__ = [
    "ClassificationInferencer",
    "DetectionInferencer",
    "Inferencer",
    "RegressionInferencer",
    "SceneInferencer",
    "SegmentationInferencer",
    "TableInferencer",
]
