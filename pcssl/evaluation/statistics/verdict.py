"""Whether pre-training helped, and whether a model beats the forest, in one plain sentence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..metrics.direction import ScoreKind
from .bootstrap import BlockComparison, RepeatedBlocks, compare_blocks
from .repeats import format_score

_LEVEL = 0.05
# An interval wider than this many points either way cannot rule out a useful gain.
_PRECISION = 5
# The same for a score that is not a share, as a fraction of the control's score.
_RELATIVE_PRECISION = 0.1
# With fewer clouds, the signed-rank test cannot find a difference of any size.
_MIN_CLOUDS = 6
# Fewer blocks say too little about how the difference varies from place to place.
_MIN_BLOCKS = 6
# On fewer points, even two models that never differ may be five points apart.
_MIN_POINTS = 40


class _Wording(NamedTuple):
    better: str
    worse: str
    unclear: str
    question: str


_OF_PRETRAINING = _Wording(
    "Pre-training helped",
    "Pre-training did harm",
    "Pre-training made no clear difference",
    "whether pre-training helped",
)
_OF_FOREST = _Wording(
    "The model beats the forest",
    "The model is worse than the forest",
    "The model is not clearly better or worse than the forest",
    "whether the model beats the forest",
)


def verdict(pretrained: Sequence[float], control: Sequence[float], control_name: str) -> str:
    """Compare each held-out cloud's share of right answers, by a sign test on those that differ.

    With one answer for each, that is McNemar's exact test.
    """
    return _judge_shares(pretrained, control, control_name, _OF_PRETRAINING)


def verdict_on_forest_shares(model: Sequence[float], forest: Sequence[float]) -> str:
    """The same comparison, of a model with the forest on hand-made features."""
    return _judge_shares(model, forest, "for the forest alone", _OF_FOREST)


def _judge_shares(
    shares: Sequence[float], others: Sequence[float], other_name: str, wording: _Wording
) -> str:
    from scipy.stats import binomtest

    gains = np.subtract(shares, others, dtype=float)
    better, worse, count = int((gains > 0).sum()), int((gains < 0).sum()), len(gains)
    scores = (
        f"{100 * np.mean(shares):.1f}% against {100 * np.mean(others):.1f}% {other_name}, "
        f"{_on_clouds(count)}"
    )
    is_clear = better + worse and binomtest(better, better + worse).pvalue < _LEVEL
    if is_clear and (better - worse) * gains.sum() > 0:
        return f"{wording.better if better > worse else wording.worse}: {scores}."
    # Agresti and Min's interval for paired shares, which holds where the two never differ.
    margin = 196 * (better + worse + 1 - (better - worse) ** 2 / (count + 2)) ** 0.5 / (count + 2)
    if margin < _PRECISION:
        return f"{wording.unclear}: {scores}, give or take {margin:.1f} points."
    return f"There are too few labels to tell {wording.question}: {scores}."


def verdict_on_values(
    pretrained: Sequence[float],
    control: Sequence[float],
    control_name: str,
    key: str,
    kind: ScoreKind,
) -> str:
    """Compare each held-out cloud's value of the score `key`, such as its absolute error.

    A difference is clear if Wilcoxon's signed-rank test finds it, and the means agree with it.
    """
    from scipy.stats import sem, t, wilcoxon

    gains = np.subtract(pretrained, control, dtype=float) * (1 if kind.higher_is_better else -1)
    mean, control_mean = float(np.mean(pretrained)), float(np.mean(control))
    scores = (
        f"{key} {format_score(mean)} against {format_score(control_mean)} {control_name}, "
        f"{_on_clouds(len(gains))}"
    )
    outcome, side = ("helped", "greater") if gains.sum() > 0 else ("did harm", "less")
    if gains.sum() and wilcoxon(gains, alternative=side).pvalue < _LEVEL / 2:
        return f"Pre-training {outcome}: {scores}."
    if len(gains) >= _MIN_CLOUDS:
        margin = float(t.ppf(1 - _LEVEL / 2, len(gains) - 1) * sem(gains))
        if margin <= _RELATIVE_PRECISION * abs(control_mean):
            spread = format_score(margin, control_mean)
            return f"Pre-training made no clear difference: {scores}, give or take {spread}."
    return f"There are too few labels to tell whether pre-training helped: {scores}."


def verdict_on_blocks(
    pretrained: RepeatedBlocks, control: RepeatedBlocks, control_name: str
) -> str:
    """Compare the mIoU on the held-out scenes, by a paired bootstrap over spatial blocks."""
    return _judge_blocks(compare_blocks(pretrained, control), control_name, _OF_PRETRAINING)


def verdict_on_forest(model: RepeatedBlocks, forest: RepeatedBlocks) -> str:
    """The same comparison, of a model with the forest on hand-made features."""
    return _judge_blocks(compare_blocks(model, forest), "for the forest alone", _OF_FOREST)


def _judge_blocks(result: BlockComparison, other_name: str, wording: _Wording) -> str:
    better, worse, unclear, question = wording
    gain = result.score - result.other
    scores = f"mIoU {result.score:.1f} against {result.other:.1f} {other_name}"
    place = f"{result.blocks} held-out {'block' if result.blocks == 1 else 'blocks'}"
    is_clear = abs(gain) > result.margin
    if result.blocks < _MIN_BLOCKS or not (is_clear or result.points >= _MIN_POINTS):
        points = f"{result.points:,} labelled {'point' if result.points == 1 else 'points'}"
        return f"There are too few labels to tell {question}: {scores}, on {points} in {place}."
    outcome = unclear if not is_clear else better if gain > 0 else worse
    return f"{outcome}: {scores}, give or take {result.margin:.1f} points, on {place}."


def _on_clouds(count: int) -> str:
    return f"on {count} held-out {'cloud' if count == 1 else 'clouds'}"
