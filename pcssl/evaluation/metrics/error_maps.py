"""Where a scene's labels are wrong, as small rasters that `details.json` can hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pcssl.datasets.transforms.windows import usual_bounds
from pcssl.runtime import spill

_MOST_CELLS, _POINTS_A_CELL = 200, 8  # the first along the longer side
_EMPTY, _HIGHEST = ".", 9


class PlanGrid:
    """Square cells over the ground plan of a scene. Rows run along y, and outliers are left out."""

    def __init__(self, points: np.ndarray, most_cells: int = _MOST_CELLS) -> None:
        low, high = usual_bounds(points[:, :2])
        sides = high - low
        filled = np.sqrt(sides.prod() * _POINTS_A_CELL / len(points))
        self.cell = float(max(sides.max() / most_cells, filled)) or 1.0
        columns, rows = np.ceil(sides / self.cell).clip(1, most_cells).astype(int).tolist()
        self.shape = rows, columns
        self.corner = (low + high - self.cell * np.array([columns, rows])) / 2
        self.points, self.cells = points, spill.by_chunks(self._cells_of, points)

    def _places(self, points: np.ndarray) -> list[np.ndarray]:
        return [(points[:, axis] - self.corner[axis]) / self.cell for axis in (0, 1)]

    def _cells_of(self, points: np.ndarray) -> np.ndarray:
        (x, y), (rows, columns) = self._places(points), self.shape
        return y.clip(0, rows - 1).astype(int) * columns + x.clip(0, columns - 1).astype(int)

    def counts(self, mask: np.ndarray | bool = True) -> np.ndarray:
        """How many of the points in `mask` each cell has. Outliers count in the nearest cell."""
        mask, counts = np.broadcast_to(mask, len(self.cells)), np.zeros(np.prod(self.shape), int)
        for part in spill.chunks(len(mask)):
            counts += np.bincount(self.cells[part][mask[part]], minlength=len(counts))
        return counts.reshape(self.shape)

    def highest(self, values: np.ndarray) -> np.ndarray:
        """The greatest of each cell's values, or NaN."""
        tops, (rows, columns) = np.full(np.prod(self.shape), -np.inf), self.shape
        for part in spill.chunks(len(values)):
            x, y = self._places(self.points[part])
            is_inside = (x > -1) & (x < columns + 1) & (y > -1) & (y < rows + 1)
            np.maximum.at(tops, self.cells[part][is_inside], values[part][is_inside])
        return np.where(np.isfinite(tops), tops, np.nan).reshape(self.shape)


def error_map(points: np.ndarray, truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """The rasters `heights` and `errors`, the side of a `cell`, and the numbers of points.

    `errors` has the wrong share of each cell's labelled points. A true class of -1 is no label.
    """
    grid, is_labelled = PlanGrid(points), truth >= 0
    labelled, wrong = grid.counts(is_labelled), grid.counts(is_labelled & (truth != predicted))
    tops = grid.highest(points[:, 2])
    low, high = np.nanpercentile(tops, [2, 98])
    return {
        "cell": grid.cell,
        "labelled": int(labelled.sum()),
        "wrong": int(wrong.sum()),
        "heights": _encode_raster((tops - low) / (high - low or 1)),
        "errors": _encode_raster(wrong / np.where(labelled, labelled, np.nan)),
    }


def _encode_raster(shares: np.ndarray) -> list[str]:
    """A string for each row, with a digit from 0 to 9 for each share and a dot for NaN."""
    digits = np.nan_to_num(shares.clip(0, 1) * _HIGHEST).round().astype(int).astype(str)
    return ["".join(row) for row in np.where(np.isnan(shares), _EMPTY, digits)]


def decode_raster(rows: Sequence[str]) -> np.ndarray:
    """The shares, from 0 to 1, with NaN in empty cells."""
    cells = np.array([list(row) for row in rows])
    return np.where(cells == _EMPTY, "nan", cells).astype(float) / _HIGHEST
