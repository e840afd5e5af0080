"""A class for each file."""

from typing import NamedTuple

from torch import Tensor

from pcssl.registry import INFERENCERS

from .base import TableInferencer


class Prediction(NamedTuple):
    """A file's class, and its softmax probability, which is not calibrated."""

    file: str
    label: str
    score: float


@INFERENCERS.register_module()
class ClassificationInferencer(TableInferencer):
    """Writes a CSV of `file`, `label` and `score`."""

    def make_row(self, file: str, output: Tensor) -> Prediction:
        score, label = output.softmax(dim=0).max(dim=0)
        classes = self.task.class_names(self.checkpoint)
        return Prediction(file, classes[label], round(float(score), 4))
