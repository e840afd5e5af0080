"""Stray points in one cloud, whose density may vary as a scan's does with range."""

import numpy as np
from numpy.typing import ArrayLike

from pcssl.errors import PcsslError, require_positive
from pcssl.runtime import spill

from ..kernels.dispatch import launch_by_chunks
from .graphs import as_points, distinct, neighbor_rows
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
    from ..kernels.numba_graphs import mean_distances, medians, relax

    check_ratio(ratio)
    require_positive(k=k)
    points, inverse = distinct(as_points(points))
    size, rows = len(points), neighbor_rows(points, k + 1)
    spacing, usual, changed = (spill.allocate(size) for _ in range(3))
    launch_by_chunks(mean_distances, size, 4 * k, points, rows, spacing)
    launch_by_chunks(medians, size, 4 * k, spacing, rows, usual)
    floor = float(np.median(spacing))  # a dense clump sets no standard
    nearby, last = (spill.by_chunks(lambda part: part.clip(min=floor), usual) for _ in range(2))
    for _ in range(_HOPS):
        launch_by_chunks(relax, size, k, points, rows, _GROWTH, floor, nearby, last, changed)
        last, changed = changed, last

    def is_outlier(
        spacing: np.ndarray, usual: np.ndarray, nearby: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        mask, sparse = spacing > ratio * usual, np.flatnonzero(spacing > ratio * nearby)
        across, along, _ = Planes.fit(points, rows[sparse]).variances.T
        mask[sparse] |= across > _FLAT * along
        return mask

    return spill.take(spill.by_chunks(is_outlier, spacing, usual, nearby, rows), inverse)


def check_ratio(ratio: float) -> None:
    if not ratio > 1:
        raise PcsslError(f"The outliers' ratio must be above 1, not {ratio!r}.")
