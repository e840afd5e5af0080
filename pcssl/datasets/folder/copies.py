"""Finding the same cloud in several files, whatever their format, point order and position."""

from collections.abc import Sequence

import numpy as np

# Oblique, so that points on a grid still project to many values.
_DIRECTIONS = np.array([[0.91, 0.33, 0.25], [-0.29, 0.87, 0.40], [0.21, -0.45, 0.87]])
_QUANTILES = np.linspace(0, 1, 17)
# In radii. Millimetres, which LAS and short text round to, are this much of half a metre.
_ROUNDING = 2e-3


def profile(points: np.ndarray) -> np.ndarray:
    """The number of points, the logarithm of the size, and quantiles along three lines.

    No number moves by much more than the points do, as one of a hash would.
    """
    centered = points - points.mean(axis=0)
    radius = np.linalg.norm(centered, axis=1).max() or 1.0
    along = np.sort(_DIRECTIONS @ centered.T, axis=1)
    quantiles = along[:, (_QUANTILES * (len(points) - 1)).round().astype(int)]
    return np.append([len(points), np.log(radius)], quantiles / radius).astype(np.float32)


def _tolerances(profiles: np.ndarray) -> np.ndarray:
    """Two scans of one shape differ by about 1 / √points, and must not pass for copies."""
    return np.minimum(_ROUNDING, 0.1 / profiles[:, 0] ** 0.5)


def has_copy(profiles: np.ndarray, among: np.ndarray) -> np.ndarray:
    from scipy.spatial import KDTree

    gaps, _ = KDTree(among).query(profiles, p=np.inf, distance_upper_bound=2 * _ROUNDING)
    return gaps <= _tolerances(profiles)


def group_copies(profiles: Sequence[np.ndarray]) -> np.ndarray:
    """For each cloud, the index of the first of its copies."""
    from scipy.spatial import KDTree

    groups = np.full(len(profiles), -1)
    if not len(groups):
        return groups
    table = np.stack(profiles)
    tree, tolerances = KDTree(table), _tolerances(table)
    for index, row in enumerate(table):
        if groups[index] < 0:
            near = np.array(tree.query_ball_point(row, tolerances[index], p=np.inf))
            joined = [group for group in np.unique(groups[near]) if group >= 0]
            first = min(joined, default=index)
            groups[near] = first
            if len(joined) > 1:
                groups[np.isin(groups, joined)] = first
    return groups
