"""A number for each file."""

from typing import NamedTuple

from torch import Tensor

from pcssl.registry import INFERENCERS

from .base import TableInferencer


class PredictedValue(NamedTuple):
    """A file's predicted number, in the unit of the training labels."""

    file: str
    value: float


@INFERENCERS.register_module()
class RegressionInferencer(TableInferencer):
    """Writes a CSV of `file` and `value`."""

    def make_row(self, file: str, output: Tensor) -> PredictedValue:
        # Six digits of the targets' spread, whatever their unit and offset.
        decimals = 5 - int(self.task.target_std.log10().floor())
        return PredictedValue(file, round(float(output), decimals))
