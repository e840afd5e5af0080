"""One cloud, as a file holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pcssl.errors import PcsslError
from pcssl.runtime import spill

from .boxes import Boxes

# The fields that hold each point's class number, and the number of its object.
POINT_LABELS, INSTANCES = "label", "instance"
_MOST_COLUMNS_OF_FEW_ROWS = 16


@dataclass(frozen=True, eq=False)
class PointCloud:
    """Finite `[N, 3]` float64 points, in the order and the coordinates of their source."""

    points: np.ndarray
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)  # each [N, ...]
    faces: np.ndarray | None = None
    header: Mapping[str, Any] = field(default_factory=dict)
    # The source's row numbers that were left out as not finite.
    dropped_rows: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    boxes: Boxes | None = None  # of its objects, in data for detection

    @classmethod
    def from_array(cls, array: ArrayLike, source: str = "The cloud") -> "PointCloud":
        """Take xyz from an `[N, 3 or more]` array; further columns become the field `extra`."""
        rows = np.asarray(array)
        if rows.ndim != 2 or rows.shape[1] < 3 or rows.dtype.kind not in "fiu":
            raise PcsslError(
                f"{source} has shape {list(rows.shape)} and type {rows.dtype}. "
                "Store a cloud as numbers of shape [points, 3], with x, y and z as columns."
            )
        if len(rows) in (3, 4, 6) and rows.shape[1] > _MOST_COLUMNS_OF_FEW_ROWS:
            raise PcsslError(
                f"{source} has shape {list(rows.shape)}, which looks like a point in each column. "
                "Transpose it."
            )
        finite = np.isfinite(rows[:, 0]) & np.isfinite(rows[:, 1]) & np.isfinite(rows[:, 2])
        if not finite.any():
            raise PcsslError(f"{source} holds no finite point. Remove it, or export it again.")
        kept = rows if finite.all() else rows[finite]
        return cls(
            points=kept[:, :3].astype(np.float64),
            fields={"extra": kept[:, 3:]} if rows.shape[1] > 3 else {},
            dropped_rows=np.flatnonzero(~finite),
        )

    def __len__(self) -> int:
        return len(self.points)

    @property
    def is_mesh(self) -> bool:
        return self.faces is not None and len(self.faces) > 0

    @property
    def file_rows(self) -> np.ndarray:
        """For a cloud as it was read: the row of the file that holds each point."""
        if not len(self.dropped_rows):
            return spill.row_numbers(len(self))
        is_kept = np.ones(len(self) + len(self.dropped_rows), bool)
        is_kept[self.dropped_rows] = False
        return spill.rows_where(is_kept)

    def with_fields(self, **fields: np.ndarray) -> "PointCloud":
        """A copy with these fields added or replaced."""
        return replace(self, fields={**self.fields, **fields})

    def select(self, rows: np.ndarray) -> "PointCloud":
        """The rows of those numbers, with their fields. Faces do not survive a selection."""
        fields = {name: spill.take(values, rows) for name, values in self.fields.items()}
        return replace(self, points=spill.take(self.points, rows), fields=fields, faces=None)


def faces_among(faces: np.ndarray, is_kept: np.ndarray) -> np.ndarray | None:
    """Those whose corners are all kept, in the kept rows' new numbers."""
    faces = (is_kept.cumsum() - 1)[faces[is_kept[faces].all(axis=1)]]
    return faces if len(faces) else None
