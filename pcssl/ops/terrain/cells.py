"""Grouping points by the cells of a grid, and the nearest of them."""

from collections.abc import Iterable

import numpy as np
import torch

from ..points.neighbors import knn_indices

# Stored coordinates are round numbers. On a cell's border, rounding noise would pick their cell.
OFF_THE_LATTICE = 2**-0.5


def cells_of(points: np.ndarray, side: float) -> tuple[np.ndarray, np.ndarray]:
    """Each occupied cell's first point, and each point's cell, for `[N, D]` points."""
    return unique_cells(values / side + OFF_THE_LATTICE for values in points.T)


def unique_cells(axes: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """`cells_of`, for each axis's `[N]` coordinates in cells."""
    keys = np.zeros(1, np.int64)
    for values in axes:
        cells = np.floor(values).astype(np.int64)
        keys = keys * (np.ptp(cells) + 1) + (cells - cells.min())
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def cell_means(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """`[N, C]` values to `[cells, C]`."""
    sums = np.column_stack([np.bincount(cells, column) for column in values.T])
    return sums / np.bincount(cells)[:, None]


def lowest_in_cells(values: np.ndarray, cells: np.ndarray, share: float = 0.0) -> np.ndarray:
    """For each cell, the row of its lowest value after passing over that share of its rows."""
    counts = np.bincount(cells)
    if not share:  # which needs no sorting
        least, firsts = np.full(len(counts), np.inf), np.full(len(counts), len(cells))
        np.minimum.at(least, cells, values)
        rows = np.flatnonzero(values == least[cells])
        np.minimum.at(firsts, cells[rows], rows)
        return firsts
    return np.lexsort((values, cells))[counts.cumsum() - counts + (share * counts).astype(int)]


def nearest(query: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    """`[M, k]` rows of `points`, nearest first. Both are `[.., 2 or 3]`, and near the origin."""
    padded = (np.pad(xyz, ((0, 0), (0, 3 - xyz.shape[1]))) for xyz in (query, points))
    query_batch, batch = (torch.from_numpy(xyz.astype(np.float32))[None] for xyz in padded)
    return knn_indices(query_batch, batch, k)[0].numpy()
