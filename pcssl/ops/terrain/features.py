"""Hand-made features of each point's surroundings, at several scales."""

from collections.abc import Callable

import numpy as np
import torch

from pcssl.runtime.workers import in_threads

from ..kernels.dispatch import launch
from ..points.cells import cell_means, cells_of
from ..points.kd_tree import nearest_rows
from .ground import compressed

_SCALES = (0.5, 1, 2, 4, 8, 16)  # the sides of the cells whose means are neighbours, in voxels
_COLUMNS = (1, 3, 9)  # the sides of the columns in plan, in voxels
_NEIGHBORS, _NEIGHBOR_COLUMNS = 16, 9
# In voxels: how far the widest neighbourhood reaches, also at an edge, and a narrow one at most.
REACH, _LEAST_REACH = 80, 20
_JOBS_AT_ONCE, _ROWS_IN_CACHE = 3, 2048
_SHAPE = 9  # features of a neighbourhood's shape
_LENGTHS = [3, 4, 7, 8]  # those of them that are lengths
# Linearity, planarity, scattering and |z| of the normal, at the finest scale.
SHAPE_COLUMNS = [0, 1, 2, 5]
# A network reads planarity, scattering, thickness and |z| of the normal at the finest scales. With
# the coarse ones it learns its few scenes by heart.
_LOCAL, _LOCAL_SCALES = (1, 2, 4, 5), 3
LOCAL_WIDTH = len(_LOCAL) * _LOCAL_SCALES
BOTTOM_COLUMNS = [-9, -6, -3]  # the heights above the lowest point of the columns around


def feature_count(averaged: int) -> int:
    """The width of `point_features`, for that many columns of values to average."""
    return len(_SCALES) * (_SHAPE + 1 + averaged) + 3 * len(_COLUMNS)


def local_columns(averaged: int) -> list[int]:
    """The columns of `point_features` that describe the surface at a point."""
    return [n * (_SHAPE + 1 + averaged) + column for n in range(_LOCAL_SCALES) for column in _LOCAL]


def point_features(
    values: np.ndarray,
    voxel_size: float,
    only_local: bool = False,
    outside: np.ndarray | None = None,
) -> np.ndarray:
    """`[N, feature_count]` float16. No turn about z changes them, but for the grids' borders.

    Args:
        values: `[N, 3 + C]`: points near the origin, about one in each cube of half a voxel. Their
            xyz is followed by values such as intensity, whose means around each point are features.
        only_local: Stop after the `local_columns`.
        outside: For a block of a scan: how many voxels each point lies outside it, up to `REACH`.
            Only those at 0 get a row.
    """
    values = np.column_stack([values[:, :3] / voxel_size, values[:, 3:]])
    jobs = [(_at_scale, side) for side in _SCALES] + [(_in_columns, side) for side in _COLUMNS]

    def run(job: tuple[Callable[[np.ndarray, float], np.ndarray], float]) -> np.ndarray:
        describe, side = job
        if outside is None:
            return describe(values, side)
        rows = np.flatnonzero(outside <= max(_LEAST_REACH, REACH * side / _SCALES[-1]))
        return describe(values.take(rows, axis=0), side).compress(outside[rows] == 0, axis=0)

    blocks = list(in_threads(run, jobs[:_LOCAL_SCALES] if only_local else jobs, _JOBS_AT_ONCE))
    features = np.empty((len(blocks[0]), sum(block.shape[1] for block in blocks)), np.float16)
    for first in range(0, len(features), _ROWS_IN_CACHE):
        rows = slice(first, first + _ROWS_IN_CACHE)
        np.concatenate([block[rows] for block in blocks], axis=1, out=features[rows])
    return features


def _at_scale(values: np.ndarray, side: float) -> np.ndarray:
    cells = cells_of(values[:, :3], side)[1] if side >= 1 else None
    around = neighborhood_features(
        values if cells is None else cell_means(values, cells), _NEIGHBORS
    )
    for column in _LENGTHS:
        around[:, column] = compressed(around[:, column], side)
    heights = around[:, _SHAPE].copy()
    around[:, _SHAPE:-1] = around[:, _SHAPE + 1 :]
    block = _as_half(around)
    if cells is not None:
        block, heights = block.take(cells, axis=0), heights[cells]
    block[:, -1] = _as_half(compressed(values[:, 2] - heights, side))
    return block


def _as_half(values: np.ndarray) -> np.ndarray:
    """torch converts with SIMD, and NumPy may not."""
    return torch.from_numpy(values).half().numpy()


def _in_columns(values: np.ndarray, side: float) -> np.ndarray:
    columns, z = cells_of(values[:, :2], side)[1], values[:, 2]
    centers = cell_means(values[:, :2], columns)
    rows = nearest_rows(centers, centers, _NEIGHBOR_COLUMNS, np.float32)
    bottom, top = np.full(len(centers), np.inf), np.full(len(centers), -np.inf)
    np.minimum.at(bottom, columns, z)
    np.maximum.at(top, columns, z)
    ends = np.column_stack([bottom[rows].min(axis=1), top[rows].max(axis=1), top])
    return _as_half(compressed(np.abs(z[:, None] - ends.take(columns, axis=0))))


def neighborhood_features(values: np.ndarray, k: int) -> np.ndarray:
    """Describe the `k` nearest of each row of `[N, 3 + C]` values, which start with xyz.

    Returns:
        `[N, 10 + C]`: linearity, planarity and scattering; the standard deviations along the
        longest and the shortest axis; |z| of the normal and of the longest axis; the range and the
        standard deviation of z; and the means of z and of the other values.
    """
    from ..kernels.numba_shapes import describe_neighborhoods

    out = np.empty((len(values), _SHAPE + values.shape[1] - 2), np.float32)
    points = values[:, :3]
    rows = nearest_rows(points, points, min(k, len(values)), np.float32)
    launch(describe_neighborhoods, len(values), 20 * rows.size, values, rows, out)
    return out
