"""Stray points in one cloud, whose density may vary as a scan's does with range."""

import numpy as np
from numpy.typing import ArrayLike

from pcssl.errors import PcsslError, require_positive

from .graphs import as_points, distinct, nearest
from .planes import Planes

# Along a real surface, the spacing grows by at most this share of the way.
_GROWTH = 0.05
_HOPS = 12
_FLAT = 0.02  # of variances


def find_outliers(points: ArrayLike, ratio: float = 3.0, k: int = 16) -> np.ndarray:
    """`[N]`, true where the mean distance to the `k` nearest is over `ratio` times the usual one.

    The usual one is the neighbours' median. Where those form no surface, it is that of a denser
    one nearby. So a haze of outliers does not excuse itself, and a scan's sparse far end stays.
    """
    check_ratio(ratio)
    require_positive(k=k)
    points, places = distinct(as_points(points))
    distances, rows = nearest(points, points, k + 1)
    spacing = distances.mean(axis=1)
    usual = np.median(spacing[rows], axis=1)
    nearby = usual.clip(min=np.median(spacing))  # a dense clump sets no standard
    for _ in range(_HOPS):
        nearby = (nearby[rows] + _GROWTH * distances).min(axis=1)
    across, along, _ = Planes.fit(points, rows).variances.T
    is_haze = (spacing > ratio * nearby) & (across > _FLAT * along)
    return ((spacing > ratio * usual) | is_haze)[places]


def check_ratio(ratio: float) -> None:
    if not ratio > 1:
        raise PcsslError(f"The outliers' ratio must be above 1, not {ratio!r}.")
