"""Grouping the rows of arrays by the cells of a grid."""

from math import prod

import numpy as np

from pcssl.runtime import spill

# Stored coordinates are round numbers. On a cell's border, rounding noise would pick their cell.
OFF_THE_LATTICE = 2**-0.5

Bounds = tuple[np.ndarray, np.ndarray]


def cells_of(
    points: np.ndarray, side: float, origin: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each occupied cell's first point, and each point's cell, for `[N, D]` points.

    Cells are numbered as their coordinates sort, the first axis first.

    Args:
        origin: A corner of the grid. By default it lies off the lattice of round numbers.
    """
    return groups_of(keys_of_cells(points, side, origin))


def keys_of_cells(
    points: np.ndarray, side: float, origin: np.ndarray | None = None, ends: Bounds | None = None
) -> np.ndarray:
    """int64 keys from 0 that sort as the points' cells do. See `cells_of`.

    Args:
        ends: The points' `spill.bounds`, if they are known.
    """
    from ..kernels.numba_cells import cell_keys

    shift = OFF_THE_LATTICE if origin is None else 0.0
    origin = np.zeros(points.shape[1]) if origin is None else origin
    low, high = np.floor((np.array(ends or spill.bounds(points), float) - origin) / side + shift)
    spans = high - low + 1
    if not (prod(spans) < 2**62 and spans.max() < 2**52):
        ranks = np.zeros(len(points), np.int64)  # far strays leave most of the range empty
        for values, start in zip(points.T, origin, strict=True):
            cells = np.unique(np.floor((values - start) / side + shift), return_inverse=True)[1]
            ranks = groups_of(ranks * len(points) + cells)[1]
        return ranks
    keys, grid = spill.allocate(len(points), np.int64), np.array([origin, low, spans], float)
    for part in spill.chunks(len(points)):
        values = np.ascontiguousarray(points[part], np.float64)
        cell_keys(values, float(side), shift, grid, keys[part])
    return keys


def sort_with_rows(keys: np.ndarray) -> int:
    """Turn int64 keys from 0 into sorted `key << bits | row`, in place, and return the bits."""
    from ..kernels.numba_cells import pack_rows

    bits = len(keys).bit_length()
    if int(keys.max(initial=0)) >> (63 - bits):  # their ranks leave room
        distinct = spill.value_counts(keys)[0]
        for part in spill.chunks(len(keys)):
            keys[part] = distinct.searchsorted(keys[part])
    pack_rows(keys, bits)
    keys.sort()  # which NumPy does with SIMD, unlike a stable argsort
    return bits


def groups_of(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index and the inverse of `np.unique`, for int64 keys from 0, which it overwrites."""
    from ..kernels.numba_cells import number_groups

    groups = spill.allocate(len(keys), np.int64)
    return keys[: number_groups(keys, sort_with_rows(keys), groups)], groups


def cell_means(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`[N, C]` values to `[cells, C]`. The cells' numbers have no gaps."""
    from ..kernels.numba_cells import group_means

    values, cells = np.ascontiguousarray(values, np.float64), np.asarray(cells, np.int64)
    return group_means(values, cells, cells.max() + 1)


def lowest_in_cells(values: np.ndarray, cells: np.ndarray, share: float = 0.0) -> np.ndarray:
    """For each cell, the row of its lowest value after passing over that share of its rows."""
    from ..kernels.numba_cells import low_in_groups, lowest_in_groups

    values = np.ascontiguousarray(values, np.float64)
    if share:
        return low_in_groups(values, cells, (share * np.bincount(cells)).astype(np.int64))
    return lowest_in_groups(values, cells, cells.max() + 1)
