"""Choosing some of one cloud's points."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike

from pcssl.errors import require_choice, require_positive

from ..points.sampling import farthest_point_sample
from .graphs import as_points, distinct
from .planes import dots, group_means
from .surfaces import high_pass

# Contours are found in a random pool: this many points, or this many for each point kept. Finer
# contours could not be represented, and would mostly be noise.
_POOL, _POOL_PER_POINT = 50_000, 20
_VOXEL_TRIES = 12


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
    # Duplicate points are chosen only if there are too few distinct ones.
    chosen = np.sort(np.unique(distinct(points)[1], return_index=True)[1])
    if len(chosen) > count:
        chosen = chosen[METHODS[method](points[chosen], count, rng)]
    spare = np.setdiff1d(np.arange(len(points)), chosen, assume_unique=True)
    return np.sort(np.r_[chosen, rng.choice(spare, count - len(chosen), replace=False)])


def farthest_rows(points: np.ndarray, count: int, start: int = 0) -> np.ndarray:
    """`farthest_point_sample` for one cloud in any coordinates."""
    offsets = torch.from_numpy(points - points[0])[None]  # which float32 can hold
    return farthest_point_sample(offsets, count, start)[0].numpy()


def _uniform(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(len(points), min(count, len(points)), replace=False)


def _contour(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    pool = _uniform(points, max(_POOL, _POOL_PER_POINT * count), rng)
    # Weighted sampling without replacement: the top k of weight / exponential noise.
    speeds = high_pass(points[pool]) ** 2 / rng.exponential(size=len(pool))
    return pool[np.argpartition(-speeds, count)[:count]]


def _voxel(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Bisect for the coarsest grid with `count` occupied voxels, and drop the surplus at random."""
    offsets = points - points.min(axis=0)
    coarse = 2 * offsets.max() or 1.0
    fine = coarse * 1e-9
    for _ in range(_VOXEL_TRIES):
        size = (fine * coarse) ** 0.5
        is_enough = len(distinct(np.floor(offsets / size))[0]) >= count
        fine, coarse = (size, coarse) if is_enough else (fine, size)
    cells = distinct(np.floor(offsets / fine))[1]
    from_centroid = offsets - group_means(offsets, cells)[cells]
    order = np.argsort(dots(from_centroid, from_centroid), kind="stable")
    central = order[np.unique(cells[order], return_index=True)[1]]
    return central[_uniform(central, count, rng)]


METHODS: dict[str, Callable[[np.ndarray, int, np.random.Generator], np.ndarray]] = {
    "contour": _contour,
    "farthest": lambda points, count, rng: np.unique(farthest_rows(points, count)),
    "voxel": _voxel,
    "uniform": _uniform,
}
