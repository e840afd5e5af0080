"""Whether a metric is better when it is higher or when it is lower."""

import re

# Words in the names of common metrics, in lower case.
_HIGHER = re.compile(r"(accuracy|acc|iou|precision|recall|coverage|auc)$|^m?a[pr]$")
_LOWER = re.compile(r"(loss|error|distance|chamfer)$|^(mae|r?mse|mape|mmd|emd)$")


def usual_direction(key: str) -> bool | None:
    """Whether higher is better by the metric's name, such as `mAP@0.25`. None if it is unknown."""
    words = re.findall(r"[a-z]+", key.lower())
    higher, lower = (any(map(names.search, words)) for names in (_HIGHER, _LOWER))
    return None if higher == lower else higher
