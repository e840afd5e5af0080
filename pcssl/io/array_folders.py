"""Pointcept's layout of a cloud: a folder with `coord.npy`, and one `.npy` file for each field.

The cloud goes by the path of its `coord.npy`.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pcssl.errors import PcsslError
from pcssl.structures import INSTANCES, POINT_LABELS

from .columns import COLOR, NORMAL

COORDINATES = "coord.npy"
# Each file's field. Where two give the same one, the first is taken.
_FIELDS = {
    "color.npy": "color",
    "normal.npy": "normal",
    "strength.npy": "intensity",
    "segment.npy": POINT_LABELS,
    "segment20.npy": POINT_LABELS,
    "segment200.npy": "segment200",
    "instance.npy": INSTANCES,
    "superpoint.npy": "superpoint",
}
# The files that are no clouds when they lie beside `coord.npy`.
MEMBERS = frozenset({*_FIELDS, "pose.npy", "mask.npy"})
_TRIPLES = {"color": COLOR, "normal": NORMAL}
_RANKED_LABELS = 3  # ScanNet++ gives a point up to three, of which the first is scored


def field_files(path: Path) -> dict[str, Path]:
    """For a `coord.npy`, the file of each field that it has. For any other file, none."""
    files: dict[str, Path] = {}
    for name, field in _FIELDS.items() if path.name == COORDINATES else ():
        if path.with_name(name).exists():
            files.setdefault(field, path.with_name(name))
    return files


def as_field(name: str, values: np.ndarray, count: int, source: Path) -> np.ndarray:
    """`[count, 3]` for colours and normals, and otherwise `[count]`."""
    if name in (POINT_LABELS, INSTANCES) and values.shape == (count, _RANKED_LABELS):
        values = values[:, 0]
    shapes = [(count, 3)] if name in _TRIPLES else [(count,), (count, 1)]
    if values.shape not in shapes or values.dtype.kind not in "biuf":
        raise PcsslError(
            f"{source} has {count} points, but {name!r} has the shape {list(values.shape)} and the "
            f"type {values.dtype}. Store it as numbers of shape {list(shapes[0])}."
        )
    return values.reshape(shapes[0])


def as_columns(fields: Mapping[str, np.ndarray], count: int, folder: Path) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for name, values in fields.items():
        table = as_field(name, values, count, folder).reshape(count, -1)
        columns |= zip(_TRIPLES.get(name, [name]), table.T, strict=True)
    return columns
