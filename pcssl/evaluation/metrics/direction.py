"""Whether a score is better when it is higher or when it is lower, and its unit."""

import re
from collections.abc import Mapping
from typing import NamedTuple

# Words in the names of common metrics, in lower case.
_HIGHER = re.compile(r"(accuracy|acc|iou|precision|recall|coverage|auc)$|^m?a[pr]$")
_LOWER = re.compile(r"(loss|error|distance|chamfer)$|^(mae|r?mse|mape|mmd|emd)$")


class ScoreKind(NamedTuple):
    """How to read a score.

    Args:
        higher_is_better: False for an error or a distance.
        unit: For the report, such as `%` or `m`. Empty for a plain number, or an unknown unit.
    """

    higher_is_better: bool
    unit: str = ""


PERCENT = ScoreKind(higher_is_better=True, unit="%")


def kind_of(key: str, kinds: Mapping[str, ScoreKind]) -> ScoreKind:
    """The kind of a key such as `scratch/MAE` or `IoU/wall`.

    A score that `kinds` lacks is `PERCENT`, unless it has the name of a common error.
    """
    names = [part.removeprefix("untrained_") for part in reversed(key.split("/"))]
    if declared := [kinds[name] for name in names if name in kinds]:
        return declared[0]
    # After a score's name comes a class, and that may be called anything, such as "loss".
    is_error = usual_direction(names[0]) is False and not any(map(usual_direction, names[1:]))
    return ScoreKind(higher_is_better=False) if is_error else PERCENT


def usual_direction(key: str) -> bool | None:
    """Whether higher is better by the metric's name, such as `mAP@0.25`. None if it is unknown."""
    words = re.findall(r"[a-z]+", key.lower())
    higher, lower = (any(map(names.search, words)) for names in (_HIGHER, _LOWER))
    return None if higher == lower else higher
