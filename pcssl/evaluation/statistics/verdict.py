"""Whether pre-training helped, in one plain sentence."""

from collections.abc import Sequence

import numpy as np

_LEVEL = 0.05
# An interval wider than this many points either way cannot rule out a useful gain.
_PRECISION = 5


def verdict(pretrained: Sequence[float], control: Sequence[float], control_name: str) -> str:
    """From each held-out cloud's share of right answers, by a sign test on those that differ.

    With one answer for each, that is McNemar's exact test.
    """
    from scipy.stats import binomtest

    own, other = np.asarray(pretrained, float), np.asarray(control, float)
    better, worse, count = int((own > other).sum()), int((own < other).sum()), len(own)
    scores = (
        f"{100 * own.mean():.1f}% against {100 * other.mean():.1f}% {control_name}, on {count} "
        f"held-out cloud{'s' * (count != 1)}"
    )
    is_clear = better + worse and binomtest(better, better + worse).pvalue < _LEVEL
    if is_clear and (better - worse) * (own - other).sum() > 0:
        return f"Pre-training {'helped' if better > worse else 'did harm'}: {scores}."
    # Agresti and Min's interval for paired shares, which holds where the two never differ.
    margin = 196 * (better + worse + 1 - (better - worse) ** 2 / (count + 2)) ** 0.5 / (count + 2)
    if margin < _PRECISION:
        return f"Pre-training made no clear difference: {scores}, give or take {margin:.1f} points."
    return f"There are too few labels to tell whether pre-training helped: {scores}."
