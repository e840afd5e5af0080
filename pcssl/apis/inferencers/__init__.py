"""From files to a task's predictions. A task names its inferencer, and `predict` runs it."""

from . import classification, detection, regression, segmentation  # noqa: F401 (they register)
from .base import Inferencer, SceneInferencer, TableInferencer

__all__ = ["Inferencer", "SceneInferencer", "TableInferencer"]
