"""The keys of `metrics.json`: scores beside their controls, and summed up over seeds and folds."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from .robustness import at_strength

# The stage of this name is the control: the output stage's model, without pre-trained weights.
CONTROL = "scratch"
_CONFIDENCE = 0.95


def control_key(key: str, known: Collection[str]) -> str | None:
    """Where the control of the score `key` stands, if it has one."""
    *path, name = key.split("/")
    candidates = (
        [*path, f"untrained_{name}"],
        [CONTROL, *path, name],
        [*path[:1], CONTROL, *path[1:], name],  # within a case
    )
    return next((joined for parts in candidates if (joined := "/".join(parts)) in known), None)


def summarize(repeats: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Means; for several repeats also deviations, and the paired gain over each control."""
    from scipy.stats import t

    summary = {}
    for key, values in repeats.items():
        summary[key] = fmean(values)
        if len(values) < 2:
            continue
        summary[f"{key}/std"] = stdev(values)
        if control := control_key(key, repeats):
            gains = [own - other for own, other in zip(values, repeats[control], strict=True)]
            gain, deviation = fmean(gains), stdev(gains)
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


def is_statistic(key: str) -> bool:
    return bool({"std", "gain"} & set(key.split("/")[1:]))


def score_keys(metrics: Collection[str]) -> list[str]:
    """The keys that tables show: no statistic of a score, and no single point of a curve."""
    return [key for key in metrics if not (is_statistic(key) or at_strength(key))]


def mean_and_deviation(metrics: Mapping[str, float], key: str) -> str:
    deviation = metrics.get(f"{key}/std")
    return f"{metrics[key]:.1f}" + ("" if deviation is None else f" ± {deviation:.1f}")


class ScoreRow(NamedTuple):
    """A score beside its control, as text. Without a control, the last three are empty."""

    key: str
    value: str
    control_name: str = ""
    control: str = ""
    gain: str = ""


def score_rows(metrics: Mapping[str, float]) -> list[ScoreRow]:
    controls = {key: control_key(key, metrics) for key in score_keys(metrics)}
    rows = []
    for key, control in controls.items():
        if control is not None:
            gain = f"{metrics[key] - metrics[control]:+.1f}"
            if f"{key}/gain" in metrics:
                low, high = metrics[f"{key}/gain/low"], metrics[f"{key}/gain/high"]
                gain += f"; {_CONFIDENCE:.0%} interval {low:+.1f} to {high:+.1f}"
            name = "untrained" if "untrained_" in control.rpartition("/")[2] else CONTROL
            texts = mean_and_deviation(metrics, key), name, mean_and_deviation(metrics, control)
            rows.append(ScoreRow(key, *texts, gain))
        elif key not in controls.values():
            rows.append(ScoreRow(key, mean_and_deviation(metrics, key)))
    return rows
