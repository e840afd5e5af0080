"""Grouping the rows of arrays by the cells of a grid."""

import numpy as np

# Stored coordinates are round numbers. On a cell's border, rounding noise would pick their cell.
OFF_THE_LATTICE = 2**-0.5


def cells_of(
    points: np.ndarray, side: float, origin: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each occupied cell's first point, and each point's cell, for `[N, D]` points.

    Cells are numbered as their coordinates sort, the first axis first.

    Args:
        origin: A corner of the grid. By default it lies off the lattice of round numbers.
    """
    from ..kernels.numba_cells import cell_keys

    shift = OFF_THE_LATTICE if origin is None else 0.0
    origin = np.zeros(points.shape[1]) if origin is None else origin.astype(np.float64)
    keys = cell_keys(np.ascontiguousarray(points, np.float64), float(side), origin, shift)
    if len(keys) == len(points):
        return groups_of(keys)
    cells = np.floor((points - origin) / side + shift)
    return np.unique(cells, axis=0, return_index=True, return_inverse=True)[1:]


def groups_of(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index and the inverse that `np.unique` gives, for int64 keys that are not negative."""
    from ..kernels.numba_cells import number_groups, pack_rows

    bits = len(keys).bit_length()
    if not len(keys) or int(keys.max()) >> (63 - bits):
        return np.unique(keys, return_index=True, return_inverse=True)[1:]
    packed = pack_rows(keys, bits)
    packed.sort()  # which NumPy does with SIMD, unlike a stable argsort
    return number_groups(packed, bits)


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
