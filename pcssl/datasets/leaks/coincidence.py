"""The test that tells a cloud's own points from another sample of the same surface."""

import numpy as np
from scipy.special import rel_entr

_THRESHOLDS = np.array([0.01, 0.03, 0.1, 0.2, 0.35, 0.5])


def evidence(
    ratios: np.ndarray, controls: np.ndarray, least_share: float = 0.0, fitted: int = 0
) -> float:
    """Minus the logarithm of the probability that probes lie this near to points by chance.

    Args:
        ratios: Each probe's distance to the nearest point, over that to the second nearest, as in
            Lowe's ratio test. On a random sample of a surface, its square is uniform.
        controls: The same ratio one step further on, the step leading from the second nearest
            point to the nearest. Where points form a grid or a scan line, it is as small.
        least_share: Coincidences count only if this share of the probes has them.
        fitted: How many probes an alignment could have put on points by itself.
    """
    trials = len(ratios) - fitted
    if trials <= 0:
        return 0.0
    hits = (ratios[:, None] < _THRESHOLDS).sum(axis=0)
    regular = 2 * (controls[:, None] < _THRESHOLDS).mean(axis=0)
    chances = np.clip(regular, _THRESHOLDS**1.7, 0.95)
    rates = np.maximum((hits - fitted) / trials, chances)
    # Chernoff's bound on the tail of the binomial distribution.
    bounds = trials * (rel_entr(rates, chances) + rel_entr(1 - rates, 1 - chances))
    return float(bounds[hits >= least_share * len(ratios)].max(initial=0.0))
