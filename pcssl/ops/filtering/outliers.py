"""Stray points in one cloud, whose density may vary as a scan's does with range."""

import numpy as np
from numpy.typing import ArrayLike

from pcssl.errors import PcsslError, require_positive

from .graphs import as_points, distinct, nearest
from .planes import Planes

# Along a real surface, the point spacing grows by at most this much per unit of distance.
_GROWTH = 0.05
_HOPS = 12
_FLAT = 0.02  # a patch is flat below this ratio of its two smallest variances


def find_outliers(points: ArrayLike, ratio: float = 3.0, k: int = 16) -> np.ndarray:
    """The `[N]` mask of points whose mean distance to `k` neighbours is `ratio` times the usual.

    The usual distance is the median over those neighbours. Where they form no surface, it is that
    of a denser surface nearby. So a haze of outliers is found, and a scan's sparse far end is kept.
    """
    check_ratio(ratio)
    require_positive(k=k)
    points, inverse = distinct(as_points(points))
    distances, rows = nearest(points, points, k + 1)
    spacing = distances.mean(axis=1)
    usual = np.median(spacing[rows], axis=1)
    nearby = usual.clip(min=np.median(spacing))  # a dense clump sets no standard
    for _ in range(_HOPS):
        nearby = (nearby[rows] + _GROWTH * distances).min(axis=1)
    across, along, _ = Planes.fit(points, rows).variances.T
    is_haze = (spacing > ratio * nearby) & (across > _FLAT * along)
    return ((spacing > ratio * usual) | is_haze)[inverse]


def check_ratio(ratio: float) -> None:
    if not ratio > 1:
        raise PcsslError(f"The outliers' ratio must be above 1, not {ratio!r}.")
