"""An edit of a file: what a command changes, while everything else passes through."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from pcssl.structures import POINT_LABELS, PointCloud
from pcssl.structures.point_cloud import faces_among

from .columns import (
    NORMAL,
    column_name,
    fits_float32,
    label_field_of,
    normal_names,
    row_count,
    xyz_names,
)

OtherRows = Literal["keep", "remove", "resample"]


class StoredColumns(NamedTuple):
    """A file's columns under its own names.

    Args:
        types: As the file declares them, if it does.
        to_cells: For a text file, whose `values` are its cells: turns numbers into cells.
    """

    values: dict[str, np.ndarray]
    types: dict[str, np.dtype]
    to_cells: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True, eq=False)
class Edit:
    """The changes to make to a file's points. Every array has one entry for each edited point.

    Args:
        rows: The file's row that each point comes from, in ascending order.
        other_rows: What becomes of the rows that are not listed. After `remove`, faces and a
            sensor's grid still hold; after `resample` they do not.
        points: New coordinates, if any point has moved.
        fields: New or replaced fields, such as `normal`.
        labels, label_field: Class codes, and the field for them in any spelling. By default that
            is LAS's classification, or else the file's own field of labels, or `label`.
    """

    rows: np.ndarray
    other_rows: OtherRows = "keep"
    points: np.ndarray | None = None
    fields: Mapping[str, np.ndarray] = field(default_factory=dict)
    labels: np.ndarray | None = None
    label_field: str | None = None

    def written_rows(self, count: int) -> np.ndarray:
        """Which of a file's `count` rows are written."""
        return np.arange(count) if self.other_rows == "keep" else self.rows

    def new_columns(
        self, stored: Iterable[str], normal: Sequence[str] = NORMAL
    ) -> dict[str, np.ndarray]:
        """The new values, under the names of the `stored` columns that they replace, if any."""
        stored, columns = list(stored), dict[str, np.ndarray]()
        if self.points is not None:
            columns |= zip(xyz_names(stored) or (), self.points.T, strict=True)
        if self.labels is not None:
            name = label_field_of(stored, self.label_field)
            columns[name or column_name(self.label_field or POINT_LABELS)] = self.labels
        for name, values in self.fields.items():
            if name == "normal":
                columns |= zip(normal_names(stored) or normal, values.T, strict=True)
            else:
                columns[label_field_of(stored, name) or name] = values
        return columns

    def apply(self, stored: StoredColumns, normal: Sequence[str] = NORMAL) -> StoredColumns:
        """The edited columns. Each keeps its place, and its type if that holds the new values."""
        keeps_rows = self.other_rows == "keep"
        columns = {
            name: values if keeps_rows else values[self.rows]
            for name, values in stored.values.items()
        }
        types, axes = dict(stored.types), xyz_names(columns) or ()
        are_float32 = self.points is not None and fits_float32(self.points)
        for name, values in self.new_columns(columns, normal).items():
            if name in axes:
                is_kept = are_float32 and name in types and types[name].char == "f"
                types[name] = np.dtype(np.float32 if is_kept else np.float64)
            elif name not in types or not _holds(types[name], values):
                types[name] = np.dtype(np.float32 if values.dtype.kind == "f" else np.int32)
            to_stored = stored.to_cells or partial(np.asarray, dtype=types[name])
            if name in columns:
                column = columns[name].astype(object if stored.to_cells else types[name])
            else:
                gap = np.array([np.nan if values.dtype.kind == "f" else -1])
                column = to_stored(gap).repeat(row_count(columns))
            column[self.rows if keeps_rows else slice(None)] = to_stored(values)
            columns[name] = column
        return StoredColumns(columns, types, stored.to_cells)

    def apply_to_cloud(self, cloud: PointCloud) -> PointCloud:
        """The edited cloud, to write in another format. Rows that are not finite are left out."""
        rows = cloud.file_rows.searchsorted(self.rows)
        edited, faces = cloud.select(rows), None
        if cloud.faces is not None and self.other_rows != "resample":
            faces = faces_among(cloud.faces, np.isin(np.arange(len(cloud)), rows))
        fields = {**edited.fields, **self.fields}
        if self.labels is not None:
            name = label_field_of(fields, self.label_field) or self.label_field or POINT_LABELS
            fields[name] = self.labels.astype(np.int32)
        points = edited.points if self.points is None else self.points
        return replace(edited, points=points, fields=fields, faces=faces)


def _holds(kind: np.dtype, values: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):  # NaN as a whole number
        return np.array_equal(values.astype(kind), values, equal_nan=kind.kind == "f")


def format_numbers(values: np.ndarray, decimal_mark: str = ".") -> np.ndarray:
    """As strings, each with the fewest digits that give its value again."""
    cells = values.astype(str).tolist() if values.dtype == np.float32 else map(str, values.tolist())
    if decimal_mark != ".":
        cells = (cell.replace(".", decimal_mark) for cell in cells)
    return np.array(list(cells), object)
