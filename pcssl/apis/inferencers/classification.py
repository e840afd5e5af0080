"""A class for each file."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from pcssl.registry import INFERENCERS
from pcssl.structures import PointBatch

from .base import TableInferencer


class Prediction(NamedTuple):
    """A file's best class, and its probability, which a `ForestClassification` has calibrated."""

    file: str
    label: str
    score: float
    unknown: bool | None = None  # whether it seems to be of no known class, if the model can tell
    probabilities: Mapping[str, float] | None = None  # by class, on request


@INFERENCERS.register_module()
class ClassificationInferencer(TableInferencer):
    """Writes a CSV of `file`, `label`, `score` and, if the model can tell, `unknown`.

    Args:
        probabilities: Also write each class's probability.
    """

    def __init__(self, probabilities: bool = False, **inherited: Any) -> None:
        super().__init__(**inherited)
        self.with_probabilities = probabilities
        self.classes = self.task.class_names(self.checkpoint)

    def model(self, view: PointBatch) -> Tensor:
        return self.task.answers(view)

    def make_row(self, file: str, output: Tensor) -> Prediction:
        logits, unknown = output.tensor_split([len(self.classes)])
        scores, best = [round(score, 4) for score in logits.softmax(0).tolist()], logits.argmax()
        return Prediction(
            file,
            self.classes[best],
            scores[best],
            bool(unknown > 0) if len(unknown) else None,
            dict(zip(self.classes, scores, strict=True)) if self.with_probabilities else None,
        )

    def as_table(self, results: Sequence[Any]) -> list[Sequence[Any]]:
        if not isinstance(first := results[0], Prediction):  # a subclass makes its own rows
            return super().as_table(results)
        flags = [] if first.unknown is None else ["unknown"]
        names = [f"probability_{name}" for name in first.probabilities or ()]
        rows = (
            [*row[:3], *(int(row.unknown) for _ in flags), *(row.probabilities or {}).values()]
            for row in results
        )
        return [["file", "label", "score", *flags, *names], *rows]
