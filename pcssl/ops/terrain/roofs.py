"""Roofs that are too wide for a fitted ground to pass under them."""

import numpy as np

from ..points.cells import cell_means
from ..points.kd_tree import nearest_rows

_NEIGHBORS = 12
_STEP = 3.0  # in voxels: neighbours whose heights differ by more have a wall between them
_LEAST_COLUMNS = 256
_MOST_WALLS_UP = 0.25  # as a share of a roof's walls
# The length of the mean direction of a roof's walls. It is 0 if they go all around, 1/3 for three
# sides of a square, 0.7 for two, and 1 for a cliff or a quay.
_MOST_ONE_SIDED = 0.5


def wide_roofs(places: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """A mask of the columns on a large, unbroken surface from which walls go down on most sides.

    Args:
        places: `[N, 2]`: the lowest point of each column, in voxels.
        heights: `[N]`: the heights of those points, in voxels.
    """
    from ..kernels.numba_graphs import join_level_neighbors, number_sets, walls_between

    others = nearest_rows(places, places, min(_NEIGHBORS, len(places)), np.float32)
    surfaces = np.arange(len(places), dtype=np.int32)
    join_level_neighbors(others, heights, _STEP / 2, surfaces)
    sizes = np.bincount(number_sets(surfaces))

    rows, beyond = walls_between(others, heights, _STEP, surfaces, sizes >= _LEAST_COLUMNS)
    is_down = heights[beyond] < heights[rows]
    owners, outward = surfaces[rows], places[beyond] - places[rows]
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    # Trees stand on the ground, and chimneys on roofs: only a large surface counts as higher.
    is_up = ~is_down & (sizes[surfaces[beyond]] >= sizes[owners])
    offsets = places[rows] - cell_means(places, surfaces)[owners]
    facing_out = np.einsum("ij,ij->i", offsets, outward)  # around a pit its sum is negative
    down, up, outwards, east, north = (
        np.bincount(owners, weights, len(sizes))
        for weights in (is_down, is_up, is_down * facing_out, *(is_down * outward.T))
    )
    is_roof = (
        (sizes >= _LEAST_COLUMNS)
        & (down >= _NEIGHBORS * np.sqrt(sizes) / 2)  # more than a few pits or low strays give
        & (up < _MOST_WALLS_UP * (up + down))
        & (outwards > 0)
        & (np.hypot(east, north) < _MOST_ONE_SIDED * down)
    )
    return is_roof[surfaces]
