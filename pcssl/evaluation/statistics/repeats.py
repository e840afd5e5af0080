"""The keys of `metrics.json`: scores beside their controls, and summed up over seeds and folds."""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from ..metrics.direction import ScoreKind, kind_of, usual_direction
from .robustness import at_strength

# The stage of this name is the control: the output stage's model, without pre-trained weights.
CONTROL = "scratch"
_CONFIDENCE = 0.95


def untrained_key(key: str) -> str:
    """The key under which the untrained encoder's counterpart of a score is reported."""
    *path, name = key.split("/")
    return "/".join([*path, f"untrained_{name}"])


def control_key(key: str, known: Collection[str]) -> str | None:
    """The key of the control of the score `key`, if `known` has one."""
    *path, name = key.split("/")
    candidates = (
        [untrained_key(key)],
        [CONTROL, *path, name],
        [*path[:1], CONTROL, *path[1:], name],  # within a case
    )
    return next((joined for parts in candidates if (joined := "/".join(parts)) in known), None)


def gain_over(control: float, score: float, kind: ScoreKind) -> float:
    """By how much `score` is better than `control`: positive also for an error that fell."""
    return score - control if kind.higher_is_better else control - score


def summarize(
    repeats: Mapping[str, Sequence[float]], kinds: Mapping[str, ScoreKind] | None = None
) -> dict[str, float]:
    """Means; for several repeats also deviations, and the paired gain over each control."""
    from scipy.stats import t

    summary = {}
    for key, values in repeats.items():
        summary[key] = fmean(values)
        if len(values) < 2:
            continue
        summary[f"{key}/std"] = _deviation(values)
        if control := control_key(key, repeats):
            kind = kind_of(key, kinds or {})
            gains = [gain_over(*pair, kind) for pair in zip(repeats[control], values, strict=True)]
            gain, deviation = fmean(gains), _deviation(gains)
            margin = (
                float(t.ppf((1 + _CONFIDENCE) / 2, len(gains) - 1)) * deviation / len(gains) ** 0.5
            )
            summary |= {
                f"{key}/gain": gain,
                f"{key}/gain/std": deviation,
                f"{key}/gain/low": gain - margin,
                f"{key}/gain/high": gain + margin,
            }
    return summary


def _deviation(values: Sequence[float]) -> float:
    """NaN if a score is not finite, as R² is on targets that are all equal."""
    return stdev(values) if all(map(math.isfinite, values)) else math.nan


def is_statistic(key: str) -> bool:
    return bool({"std", "gain"} & set(key.split("/")[1:]))


def score_keys(metrics: Collection[str]) -> list[str]:
    """The keys that tables show: no statistic of a score, and no single point of a curve."""
    return [key for key in metrics if not (is_statistic(key) or at_strength(key))]


def format_score(value: float, score: float | None = None, sign: str = "", digits: int = 3) -> str:
    """A score with `digits` significant digits and at least one decimal: 91.2, 0.0123.

    Args:
        score: If `value` is a deviation or a gain: the score that it belongs to. It then has the
            decimals of that score, or more if it would otherwise be printed as zero.
        sign: `+` to show the sign of positive values too.
    """
    if score is None and 0 < abs(value) < 1e-6:
        return f"{value:{sign}.{digits}g}"
    if score is None:
        return f"{value:{sign}.{_decimals(value, digits)}f}"
    decimals = _decimals(score, digits)
    if round(value, decimals) == 0 and abs(value) > 1e-6 * abs(score):  # not rounding noise
        decimals = _decimals(value, 1)
    return f"{value:{sign}.{decimals}f}"


def _decimals(value: float, digits: int) -> int:
    if value == 0 or not math.isfinite(value):
        return 1
    return max(1, digits - 1 - math.floor(math.log10(abs(value))))


def _digits(key: str) -> int:
    """Two for accuracy and its like, so that 8.3 percent has as many decimals as 91.2."""
    return 2 if any(map(usual_direction, key.split("/"))) else 3


def mean_and_deviation(metrics: Mapping[str, float], key: str) -> str:
    text = format_score(metrics[key], digits=_digits(key))
    if f"{key}/std" in metrics:
        text += f" ± {format_score(metrics[f'{key}/std'], metrics[key], digits=_digits(key))}"
    return text


class ScoreRow(NamedTuple):
    """A score beside its control, as text. Without a control, the last three are empty."""

    key: str
    value: str
    control_name: str = ""
    control: str = ""
    gain: str = ""


def score_rows(
    metrics: Mapping[str, float], kinds: Mapping[str, ScoreKind] | None = None
) -> list[ScoreRow]:
    """The rows of a table of scores. A positive gain means better, in the score's direction."""
    controls = {key: control_key(key, metrics) for key in score_keys(metrics)}
    rows = []
    for key, control in controls.items():
        if control is not None:
            gain = gain_over(metrics[control], metrics[key], kind_of(key, kinds or {}))
            larger = max(abs(metrics[key]), abs(metrics[control]))
            text = format_score(gain, larger, "+", _digits(key))
            if f"{key}/gain" in metrics:
                low, high = (
                    format_score(metrics[f"{key}/gain/{end}"], larger, "+", _digits(key))
                    for end in ("low", "high")
                )
                text += f"; {_CONFIDENCE:.0%} interval {low} to {high}"
            name = "untrained" if control == untrained_key(key) else CONTROL
            texts = mean_and_deviation(metrics, key), name, mean_and_deviation(metrics, control)
            rows.append(ScoreRow(key, *texts, text))
        elif key not in controls.values():
            rows.append(ScoreRow(key, mean_and_deviation(metrics, key)))
    return rows
