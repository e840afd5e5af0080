"""Heights above the ground, by fitting a surface to the lowest points from coarse to fine."""

import numpy as np

from pcssl.runtime.spill import allocate, by_chunks, chunks, release, take

from ..kernels.dispatch import launch
from ..points.cells import cells_of, lowest_in_cells
from ..points.kd_tree import Tree, nearest_rows
from .roofs import wide_roofs

# The sides of the cells, in voxels. Each level puts one seed of its surface into each cell.
LEVELS = (64, 32, 16, 8, 4, 2)
_LOW_NOISE = 0.03  # the share of a cell's columns that may lie below its seed
# In voxels: a column's bottom, and a cell's seed, are means of the points within so much in z.
_BOTTOM_BAND, _SEED_BAND = 0.1, 0.25
_STEEPEST = 0.2  # a seed may lie this share of its cell's side off the coarser surface
_SEEDS = 8  # that a place is interpolated from
_REFITS = 4
_PLACES_AT_ONCE = 1 << 18
FINEST = 0.1  # in cells


def heights_above_ground(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """`[N, len(LEVELS)]`: the heights above ever finer estimates of the ground.

    A coarse one passes under buildings, and a fine one follows banks and ridges. Adding a plane to
    z changes none of them by much.

    Args:
        points: `[N, 3]`, near the origin.
    """
    xy = by_chunks(lambda part: part[:, :2] / voxel_size, points)
    z, columns = (
        by_chunks(lambda part: part[:, 2] / voxel_size, points),
        cells_of(xy, LEVELS[-1])[1],
    )
    z = _without_slope(xy, z, columns)
    places, residuals = _low_means(xy, z, columns, _BOTTOM_BAND)
    rows, surfaces = np.flatnonzero(~wide_roofs(places, residuals)), []
    candidates = take(places, rows)
    for level, side in enumerate(LEVELS):
        cells = cells_of(candidates, side)[1]
        seeds, heights = _low_means(candidates, residuals[rows], cells, _SEED_BAND, _LOW_NOISE)
        if level:
            trust = _biweight(heights / (2 * _STEEPEST * side))
        else:
            trust = _agreement(seeds, heights, side)
        surfaces.append(allocate((len(places), 3), beside=len(points)))
        _fit_planes(surfaces[-1], places, seeds, heights, trust, side)
        residuals = residuals - surfaces[-1][:, 0]

    def above_surfaces(xy: np.ndarray, z: np.ndarray, columns: np.ndarray) -> np.ndarray:
        from ..kernels.numba_shapes import lower_by_planes

        z, heights = z.copy(), np.empty((len(z), len(LEVELS)), np.float32)
        offsets = xy - places.take(columns, axis=0)
        for level, planes in enumerate(surfaces):
            lower_by_planes(z, offsets, columns, planes)
            heights[:, level] = z * voxel_size
            release()
        return heights

    return by_chunks(above_surfaces, xy, z, columns)


def compressed(lengths: np.ndarray, side: float = 1.0) -> np.ndarray:
    """Lengths under a tenth of `side` count in proportion, and longer ones by their logarithm."""
    return np.arcsinh(lengths / (FINEST * side), dtype=np.float32)


def _low_means(
    xy: np.ndarray, z: np.ndarray, cells: np.ndarray, band: float, share: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The mean place and height of each cell's points that are about as low as its lowest.

    On level ground, the lowest point alone would jump across the cell for a millimetre of noise.

    Args:
        share: Of a cell's points, which are passed over as low noise.
    """
    from ..kernels.numba_shapes import add_in_bands

    levels = take(z, lowest_in_cells(z, cells, share))
    sums = allocate((len(levels), 4), beside=len(z))
    for part in chunks(len(z)):
        add_in_bands(xy[part], z[part], cells[part], levels, band, sums)
    places = by_chunks(lambda part: part[:, :2] / part[:, 3:], sums)
    return places, by_chunks(lambda part: part[:, 2] / part[:, 3], sums)


def _without_slope(xy: np.ndarray, z: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """z less the plane that has the least absolute distance to the low points."""
    places, heights = _low_means(xy, z, columns, _BOTTOM_BAND)
    cells, center, plane = cells_of(places, 16)[1], np.median(places, axis=0), np.zeros(3)
    terms = np.column_stack([np.ones(len(places)), places - center])
    weights = np.bincount(cells).astype(float)
    for _ in range(_REFITS):  # which points are low depends on the plane
        seeds, above = _low_means(places, heights - terms @ plane, cells, _SEED_BAND, _LOW_NOISE)
        seed_terms = np.column_stack([np.ones(len(seeds)), seeds - center])
        seed_heights, trust = above + seed_terms @ plane, weights
        for _ in range(10):
            weighted = seed_terms.T * trust
            # Seeds on one line give no slope across it.
            ridge = np.diag([0, 1, 1]) * trust.sum()
            plane = np.linalg.solve(weighted @ seed_terms + ridge, weighted @ seed_heights)
            trust = weights / np.hypot(seed_heights - seed_terms @ plane, 0.5)
    return by_chunks(lambda xy, z: z - plane[0] - (xy - center) @ plane[1:], xy, z)


def _agreement(places: np.ndarray, heights: np.ndarray, side: float) -> np.ndarray:
    """A weight for each seed, which is low if it stands out from those around, as a roof does."""
    around = heights[nearest_rows(places, places, _SEEDS, np.float32)]
    gaps = (heights - np.median(around, axis=1)) / (_STEEPEST * side)
    return 1 / (1 + np.where(gaps > 0, 4 * gaps, gaps) ** 4)


def _biweight(values: np.ndarray) -> np.ndarray:
    return np.square(1 - np.square(values).clip(max=1))


def _fit_planes(
    planes: np.ndarray,
    places: np.ndarray,
    seeds: np.ndarray,
    heights: np.ndarray,
    trust: np.ndarray,
    side: float,
) -> None:
    """Fill `[places, 3]` with the height and the two slopes of a plane through the nearest seeds.

    Far from any trusted seed it falls to 0, which leaves the coarser surface as it is.
    """
    from ..kernels.numba_shapes import fit_planes

    tree = Tree(seeds, np.float32)
    known = np.column_stack([seeds / side, heights, trust])
    fades = len(seeds) > _SEEDS  # the farthest has no weight, so that the surface has no steps
    for first in range(0, len(places), _PLACES_AT_ONCE):
        part = slice(first, first + _PLACES_AT_ONCE)
        rows, out = tree.nearest(places[part], min(_SEEDS + 1, len(seeds))), planes[part]
        launch(fit_planes, len(rows), 20 * rows.size, places[part] / side, known, rows, fades, out)
        out[:, 1:] /= side
        release()
