"""Points in an object's file that are no part of the object."""

from dataclasses import dataclass

import numpy as np

from pcssl.ops.filtering.graphs import nearest
from pcssl.registry import TRANSFORMS
from pcssl.structures import PointCloud

from .base import CloudTransform

_OUTER_SHARE = 0.1  # the other points are the core, and lengths below are in its radii
_FAR, _ISOLATED, _NEIGHBORS = 1.5, 0.75, 3
_GAP = 3.0


@TRANSFORMS.register_module()
@dataclass
class RemoveStrays(CloudTransform):
    """Remove missed returns that are stored as 0 0 0, and stray points far from the object.

    One such point would set the object's scale. Points on and near the object stay, however noisy.
    """

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        return without_strays(cloud)

    def __str__(self) -> str:
        return (
            "Drop the points at exactly 0 0 0, if there are several. Take the mean of the "
            f"{1 - _OUTER_SHARE:.0%} of the points that are nearest to the median point, and the "
            f"radius R about it that holds as many. Of the points outside, drop those beyond "
            f"{_FAR} R that have fewer than {_NEIGHBORS} others within {_ISOLATED} R, and all from "
            f"the first that is {_GAP:g} times as far out as the one before."
        )


def without_strays(cloud: PointCloud) -> PointCloud:
    cloud = without_missed_returns(cloud)
    strays = _find_strays(cloud.points)
    return cloud.select(np.delete(np.arange(len(cloud)), strays)) if len(strays) else cloud


def without_missed_returns(cloud: PointCloud) -> PointCloud:
    """A single point at the origin stays, since it may be an ordinary one."""
    x, y, z = cloud.points.T
    is_zero = (x == 0) & (y == 0) & (z == 0)
    return cloud.select(np.flatnonzero(~is_zero)) if 1 < is_zero.sum() < len(cloud) else cloud


def _find_strays(points: np.ndarray) -> np.ndarray:
    """The rows of the far points that are isolated, or that lie beyond a wide empty shell."""
    outer = min(max(_NEIGHBORS, int(_OUTER_SHARE * len(points))), len(points) // 4)
    core = len(points) - outer
    # A far point moves the mean, and the median depends on how the object is turned.
    inner = _distances(points, np.median(points, axis=0)).argpartition(core - 1)[:core]
    distances = _distances(points, np.einsum("ij->j", points[inner]) / core)
    order = distances.argsort()[core - 1 :]
    radius, rows, distances = distances[order[0]], order[1:], distances[order]
    if not 0 < _FAR * radius < distances[-1]:
        return rows[:0]
    is_stray = np.maximum.accumulate(distances[1:] > _GAP * distances[:-1])
    is_far = distances[1:] > _FAR * radius
    # The core is too far to be the neighbour of most.
    spacing = nearest(points[rows[is_far]], points[rows], _NEIGHBORS + 1)[0][:, -1]
    is_stray[is_far] |= (spacing > _ISOLATED * radius) | (len(rows) <= _NEIGHBORS)
    return rows[is_stray]


def _distances(points: np.ndarray, center: np.ndarray) -> np.ndarray:
    offsets = points - center
    return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
