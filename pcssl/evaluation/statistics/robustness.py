"""Scores on corrupted clouds, and their keys in `metrics.json`."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

from pcssl.errors import PcsslError, require_choice
from pcssl.settings import fits

if TYPE_CHECKING:
    from pcssl.datasets.transforms.corruptions import Corruption

# True for every kind at its usual strengths, or some kinds, each with True or its strengths.
Robustness = bool | Mapping[str, bool | Sequence[float]]

_AT_STRENGTH = re.compile(r"(.*?)robustness/(\w+)/(\d[\d.e-]*)/(.+)")


def corruptions_of(setting: Robustness) -> list["Corruption"]:
    from pcssl.datasets.transforms.corruptions import KINDS, Corruption

    kinds = setting if isinstance(setting, Mapping) else dict.fromkeys(KINDS, setting)
    corruptions = []
    for kind, strengths in kinds.items():
        require_choice("A kind in evaluation.robustness", kind, KINDS)
        if isinstance(strengths, bool):
            strengths = KINDS[kind].strengths if strengths else ()
        if not fits(strengths, Sequence[float]):
            raise PcsslError(
                f"evaluation.robustness.{kind} must be True or a list of numbers, "
                f"not {strengths!r}."
            )
        corruptions += [Corruption(kind, strength) for strength in sorted(set(strengths))]
    return corruptions


def robustness_metrics(scores: Mapping["Corruption", Mapping[str, float]]) -> dict[str, float]:
    """The mean over the kinds, each kind's over its strengths, and then every score."""
    by_kind, overall, single = defaultdict(list), defaultdict(list), {}
    for corruption, metrics in scores.items():
        for key, value in metrics.items():
            by_kind[corruption.kind, key].append(value)
            single[f"robustness/{corruption.kind}/{corruption.strength:g}/{key}"] = value
    for (_, key), values in by_kind.items():
        overall[key].append(fmean(values))
    return (
        {f"robustness/{key}": fmean(values) for key, values in overall.items()}
        | {f"robustness/{kind}/{key}": fmean(values) for (kind, key), values in by_kind.items()}
        | single
    )


def at_strength(key: str) -> tuple[str, float, str] | None:
    """For the key of a single corruption: its kind, its strength, and the key without it."""
    match = _AT_STRENGTH.fullmatch(key)
    return (match[2], float(match[3]), match[1] + match[4]) if match else None
