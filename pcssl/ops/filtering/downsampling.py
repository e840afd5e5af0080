"""Choosing some of one cloud's points."""

from collections.abc import Callable
from math import log

import numpy as np
import torch
from numpy.typing import ArrayLike

from pcssl.errors import require_choice, require_positive
from pcssl.runtime import spill

from ..points.cells import Bounds, groups_of, keys_of_cells, sort_with_rows
from ..points.sampling import farthest_point_sample
from .graphs import as_points, distinct
from .surfaces import high_pass

# Contours are found in a random pool: this many points, or this many for each point kept. Finer
# contours could not be represented, and would mostly be noise.
_POOL, _POOL_PER_POINT = 50_000, 20
_VOXEL_TRIES, _SURPLUS = 24, 0.02


def downsample(
    points: ArrayLike, count: int, method: str = "contour", seed: int | np.random.Generator = 0
) -> np.ndarray:
    """The sorted indices of `count` points, or of all points if there are no more.

    Args:
        method: `contour` samples in proportion to the square of `high_pass` (Chen et al., 2018),
            `uniform` at random and `farthest` by FPS. `voxel` keeps a voxel's most central point.
    """
    points, rng = as_points(points), np.random.default_rng(seed)
    require_positive(count=count)
    require_choice("method", method, METHODS)
    if count >= len(points):
        return np.arange(len(points))
    is_chosen = np.zeros(len(points), bool)
    if method == "voxel":  # in which duplicate points share a cell
        is_chosen[_voxel(points, count, rng)] = True
    else:
        rows = _first_of_each(points)
        if len(rows) > count:
            rows = rows[METHODS[method](spill.take(points, rows), count, rng)]
        is_chosen[rows] = True
    # Duplicate points are chosen only if there are too few distinct ones.
    if missing := count - np.count_nonzero(is_chosen):
        is_chosen[rng.choice(spill.rows_where(~is_chosen), missing, replace=False)] = True
    return spill.rows_where(is_chosen)


def voxel_downsample(points: ArrayLike, size: float) -> np.ndarray:
    """The sorted indices of the point in each cube of that size that is nearest to their mean.

    The grid starts at the lowest coordinates.
    """
    require_positive(size=size)
    points = as_points(points)
    return _central_rows(points, size, spill.bounds(points))


def _central_rows(points: np.ndarray, size: float, ends: Bounds) -> np.ndarray:
    from ..kernels.numba_cells import mark_central

    keys, is_central, done = (
        keys_of_cells(points, size, ends[0], ends),
        np.zeros(len(points), bool),
        0,
    )
    bits = sort_with_rows(keys)
    for part in spill.chunks(len(points)):
        done = mark_central(done, part.stop, keys, bits, points, is_central)
    return spill.rows_where(is_central)


def _first_of_each(points: np.ndarray) -> np.ndarray:
    inverse, is_first = distinct(points)[1], np.zeros(len(points), bool)
    is_first[groups_of(spill.by_chunks(lambda part: part.astype(np.int64), inverse))[0]] = True
    return spill.rows_where(is_first)


def farthest_rows(points: np.ndarray, count: int, start: int = 0) -> np.ndarray:
    """`farthest_point_sample` for one cloud in any coordinates."""
    offsets = spill.by_chunks(lambda part: (part - points[0]).astype(np.float32), points)
    return farthest_point_sample(torch.from_numpy(offsets)[None], count, start)[0].numpy()


def _uniform(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(points), min(count, len(points)), replace=False)


def _contour(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    pool = _uniform(points, max(_POOL, _POOL_PER_POINT * count), rng)
    # Weighted sampling without replacement: the top k of weight / exponential noise.
    speeds = high_pass(points[pool]) ** 2 / rng.exponential(size=len(pool))
    return pool[np.argpartition(-speeds, count)[:count]]


def _voxel(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Search for the coarsest grid with `count` occupied voxels, and drop the surplus at random."""
    ends, wanted = spill.bounds(points), count * (1 + _SURPLUS / 2)
    coarse = 2 * float((ends[1] - ends[0]).max()) or 1.0
    fine, size, slope, last = coarse * 1e-9, coarse / 2 / count**0.5, -2.0, None
    for _ in range(_VOXEL_TRIES):
        keys = keys_of_cells(points, size, ends[0], ends)
        keys.sort()
        occupied = 1 + np.count_nonzero(keys[1:] != keys[:-1])
        fine, coarse = (size, coarse) if occupied >= count else (fine, size)
        if count <= occupied <= count * (1 + _SURPLUS) or coarse < fine * (1 + _SURPLUS / 4):
            break
        # The count is about a power of the size. Where that fails, the range is halved.
        if last is not None:
            slope = min(log(occupied / last[1]) / log(size / last[0]), -0.1)
        last, size = (size, occupied), size * (wanted / occupied) ** (1 / slope)
        size = size if fine < size < coarse else (fine * coarse) ** 0.5
    central = _central_rows(points, fine, ends)
    return central[_uniform(central, count, rng)]


METHODS: dict[str, Callable[[np.ndarray, int, np.random.Generator], np.ndarray]] = {
    "contour": _contour,
    "farthest": lambda points, count, rng: np.unique(farthest_rows(points, count)),
    "voxel": _voxel,
    "uniform": _uniform,
}
