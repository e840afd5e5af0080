"""Conversion between a file's named columns and a cloud's standard fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.runtime.spill import by_chunks, chunks
from pcssl.structures import POINT_LABELS, PointCloud
from pcssl.structures.point_cloud import faces_among

COLOR = ("red", "green", "blue")
NORMAL = ("nx", "ny", "nz")
# The prefix of an extra column for values that the format's standard column cannot hold.
EXACT = "exact_"
# Spellings, as `plain_name` gives them. The first that a file has in full is taken.
_AXIS_NAMES = ("{}", "{}m", "cartesian{}", "{}coord", "coord{}", "pos{}", "position{}", "point{}")
_SURE_HEIGHTS = ("z", "elevation", "elev")
_HEIGHTS = (*_SURE_HEIGHTS, "height", "h", "up", "altitude", "alt")
_XYZ = (
    *(" ".join(name.format(axis) for axis in "xyz") for name in _AXIS_NAMES),
    *(f"{plan} {up}" for plan in ("easting northing", "east north", "e n") for up in _HEIGHTS),
    *(f"x y {up}" for up in _HEIGHTS),
    "points0 points1 points2",  # ParaView
    "pointsmxyz0 pointsmxyz1 pointsmxyz2",  # VeloView
)
_FIELDS = {
    "normal": (
        "nx ny nz",
        "normalx normaly normalz",
        "nornormalx nornormaly nornormalz",
        "normals0 normals1 normals2",
    ),
    "color": (
        "red green blue",
        "r g b",
        "rf gf bf",
        "diffusered diffusegreen diffuseblue",
        "colorred colorgreen colorblue",
    ),
    "intensity": ("intensity", "scalarintensity", "reflectance"),
    POINT_LABELS: ("label", "labels", "scalarlabel"),
}
# The largest rounding error allowed for float32 coordinates: absolute (three decimals survive), and
# as a share of the cloud's size.
_FLOAT32_ERROR, _FLOAT32_SHARE = 5e-4, 1e-4
_OTHER_LABELS = ("classification", "scalarclassification", "class", "scalarclass")
# The names of LAS, which PDAL and CloudCompare spell with other capitals, and of the first laspy.
_OTHER_SPELLINGS = {
    "returnnumber": ("returnnum",),
    "numberofreturns": ("numreturns",),
}
_PART_OF_FIELD = re.compile(r"(.+)__(\d+)")


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Normalise a column name: lower case, without punctuation or a unit in brackets."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", name.lower())


def _find(names: Iterable[str], spellings: Sequence[str]) -> list[str] | None:
    stored = {plain_name(name): name for name in reversed(list(names))}
    for parts in map(str.split, spellings):
        if all(part in stored for part in parts):
            return [stored[part] for part in parts]
    return None


def xyz_names(names: Iterable[str]) -> list[str] | None:
    """Those of `names` that stand for x, y and z, if all three are there."""
    return _find(names, _XYZ)


def has_xyz(names: Iterable[str]) -> bool:
    return xyz_names(names) is not None


def rival_axis_names(names: Sequence[str]) -> list[str]:
    """Columns that could equally be one axis, such as `X [px]` and `X [mm]`."""
    for chosen in map(plain_name, xyz_names(names) or ()):
        is_unsure = chosen in _HEIGHTS and chosen not in _SURE_HEIGHTS
        rivals = [
            name for name in names if plain_name(name) in (_HEIGHTS if is_unsure else [chosen])
        ]
        if len(rivals) > 1:
            return rivals
    return []


def is_text(values: np.ndarray) -> bool:
    return values.dtype.kind == "U" or (values.dtype == object and isinstance(values.flat[0], str))


def normal_names(names: Iterable[str]) -> list[str] | None:
    return _find(names, _FIELDS["normal"])


def numeric_names(names: Sequence[str]) -> list[str]:
    """Those of `names` that stand for coordinates, normals, colours or the intensity."""
    spellings = (_XYZ, *(_FIELDS[field] for field in ("normal", "color", "intensity")))
    return [name for spelling in spellings for name in _find(names, spelling) or ()]


def axis_of(name: str) -> str | None:
    """The axis that a column of this name would be, if the other two were there."""
    for parts in map(str.split, _XYZ):
        if plain_name(name) in parts:
            return "xyz"[parts.index(plain_name(name))]
    return None


def field_named(names: Iterable[str], wanted: str) -> str | None:
    """`wanted` itself, or else the name that another program would give to that field."""
    if wanted in (names := list(names)):
        return wanted
    bare = plain_name(wanted).removeprefix("scalar")
    spellings = (bare, *_OTHER_SPELLINGS.get(bare, ()))
    spellings += tuple(f"scalar{spelling}" for spelling in spellings)
    return next(iter(_find(names, spellings) or ()), None) if bare else None


def label_field_of(names: Iterable[str], wanted: str | None = None) -> str | None:
    """The name that matches `wanted` in any spelling, or by default a usual label column."""
    usual = _FIELDS[POINT_LABELS]  # which the readers all turn into one
    spellings: Sequence[str] = (*usual, *_OTHER_LABELS)
    if wanted is not None:
        bare = plain_name(wanted).removeprefix("scalar")
        spellings = usual if bare in usual else (plain_name(wanted), bare, f"scalar{bare}")
    return next(iter(_find(names, spellings) or ()), None)


def column_names(columns: str | Sequence[str]) -> Sequence[str]:
    return columns.replace(",", " ").split() if isinstance(columns, str) else columns


def column_name(field: str) -> str:
    """A name that every format allows."""
    return re.sub(r"\W", "_", field, flags=re.ASCII) or "field"


def row_count(columns: Mapping[str, np.ndarray]) -> int:
    return len(next(iter(columns.values())))


def check_names(names: Sequence[str], shape: Sequence[int], path: Path) -> None:
    if len(shape) != 2 or len(set(names)) != len(names) or len(names) != shape[1]:
        raise PcsslError(
            f"{path} holds a table of shape {list(shape)}, which the columns "
            f"{', '.join(names)} do not fit. Give each column a name of its own."
        )


def named(table: np.ndarray, names: Sequence[str], path: Path) -> dict[str, np.ndarray]:
    """The columns of `[N, C]` under the names that a user gave them."""
    check_names(names, table.shape, path)
    return dict(zip(names, table.T, strict=True))


def join_scans(scans: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Concatenate a file's scans. Missing columns are zeros, and `scan` numbers the scans."""
    if not scans:
        raise ValueError("it has no points")
    columns = {
        name: np.concatenate([scan.get(name, np.zeros(row_count(scan))) for scan in scans])
        for name in dict.fromkeys(name for scan in scans for name in scan)
    }
    if len(scans) > 1:
        columns["scan"] = np.arange(len(scans), dtype=np.int32).repeat(list(map(row_count, scans)))
    return columns


def cloud_from_columns(
    columns: Mapping[str, np.ndarray],
    path: Path,
    faces: np.ndarray | None = None,
    header: Mapping[str, Any] | None = None,
) -> PointCloud:
    """Build a cloud from columns. A face with a non-finite vertex is dropped with it."""
    rest = {
        name: np.require(values, values.dtype.newbyteorder("="), ["C", "A", "W", "E"])
        for name, values in columns.items()
    }
    _restore_exact_colors(rest)
    axes = xyz_names(rest)
    if axes is None:
        raise PcsslError(
            f"{path} has the columns {', '.join(rest)}, but not x, y and z. Name them so."
        )
    points = _stacked([rest.pop(name) for name in axes])
    is_clean = points.dtype == np.float64 and points.ndim == 2 and len(points)
    is_clean = is_clean and all(np.isfinite(points[part]).all() for part in chunks(len(points)))
    cloud = PointCloud(points) if is_clean else PointCloud.from_array(points, str(path))

    kept = np.ones(len(points), bool)
    kept[cloud.dropped_rows] = False
    if len(cloud.dropped_rows):
        rest = {name: values[kept] for name, values in rest.items()}

    fields = {}
    for field, spellings in _FIELDS.items():
        names = _find(rest, spellings)
        if names is None or field in rest.keys() - names:
            continue
        values = _stacked([rest[name] for name in names]) if names[1:] else rest[names[0]]
        if (standard := _in_standard_form(field, values)) is not None:
            fields[field] = standard
            rest = {name: rest[name] for name in rest if name not in names}
    fields |= _regrouped(rest)

    if faces is not None and len(faces):
        if faces.min() < 0 or faces.max() >= len(points):
            raise PcsslError(f"{path} has a face with a vertex that it lacks. Export it again.")
        faces = faces_among(faces, kept)
    faces = faces if faces is not None and len(faces) else None
    return PointCloud(cloud.points, fields, faces, dict(header or {}), cloud.dropped_rows)


def _stacked(columns: Sequence[np.ndarray]) -> np.ndarray:
    return by_chunks(lambda *parts: np.stack(parts, axis=1), *columns)


def _restore_exact_colors(columns: dict[str, np.ndarray]) -> None:
    """Undo `byte_colors`, unless another program has changed the 8-bit colours since."""
    if not all(name in columns and EXACT + name in columns for name in COLOR):
        return
    exact = np.stack([columns.pop(EXACT + name) for name in COLOR], axis=1)
    visible = np.stack([columns[name] for name in COLOR], axis=1)
    if (colors := unit_colors(exact)) is not None and np.array_equal(_bytes(colors), visible):
        columns |= zip(COLOR, exact.T, strict=True)


def _bytes(colors: np.ndarray) -> np.ndarray:
    """The high byte of a 16-bit colour, which undoes a widening by 256 as well as by 257."""
    return np.minimum(colors * 256, 255).astype(np.uint8)


def _in_standard_form(field: str, values: np.ndarray) -> np.ndarray | None:
    """Convert to the field's standard form, or return None if the values do not fit it."""
    if field == "color":
        return unit_colors(values)
    if field == POINT_LABELS and values.dtype.kind == "f" and is_whole(values):
        return values.astype(np.int64)
    return values


def is_whole(values: np.ndarray) -> bool:
    parts = (values[part] for part in chunks(len(values)))
    return all(((np.abs(part) < 2**53) & (part == np.round(part))).all() for part in parts)


def fits_float32(points: np.ndarray) -> bool:
    """Whether float32 keeps these coordinates' precision, which it does not for a map's."""
    points = points[np.isfinite(points[:, 0])]
    error = np.abs(points.astype(np.float32) - points).max()
    size = np.median(np.ptp(points, axis=0))
    return bool(error < _FLOAT32_ERROR and error <= _FLOAT32_SHARE * size)


def unit_colors(values: np.ndarray) -> np.ndarray | None:
    """Scale colours to 0 to 1. The range is judged by the values: uint16 often holds 8 bits."""
    if values.dtype == np.int8:  # a common slip for uchar
        values = values.view(np.uint8)
    if values.dtype.kind not in "fiu" or not 0 <= values.min() <= values.max() <= 65535:
        return None
    top = values.max()
    scale = 1 if top <= 1 and values.dtype.kind == "f" else 255 if top <= 255 else 65535
    return by_chunks(lambda part: (part.astype(np.float64) / scale).astype(np.float32), values)


def _regrouped(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`name__0`, `name__1`, … as one field of several columns."""
    groups: dict[str, list[str]] = {}
    for name in columns:
        part = _PART_OF_FIELD.fullmatch(name)
        is_next = part and part[1] not in columns and int(part[2]) == len(groups.get(part[1], ()))
        groups.setdefault(part[1] if part and is_next else name, []).append(name)
    return {
        field: columns[field] if names == [field] else np.stack([columns[n] for n in names], axis=1)
        for field, names in groups.items()
    }


def columns_of(
    cloud: PointCloud,
    normal: Sequence[str] = NORMAL,
    with_text: bool = False,
    byte_colors: bool = False,
) -> dict[str, np.ndarray]:
    """Numbers under names that every format allows; `cloud_from_columns` undoes it.

    Args:
        normal: The format's names for a normal's columns.
        with_text: Allow fields of text, and accents in names.
        byte_colors: Give 8-bit colours, which are all that most readers of PLY and PCD know.
            Finer ones are kept beside them.
    """
    columns = dict(zip("xyz", cloud.points.astype(np.float64).T, strict=True))
    exact: dict[str, np.ndarray] = {}
    for field, values in cloud.fields.items():
        if is_text(values) and not with_text:
            raise PcsslError(f"The field {field!r} holds text, which needs CSV, TXT or XYZ.")
        is_plain = values.dtype.kind in "biuf" or is_text(values)
        if not is_plain or len(values) != len(cloud) or values.ndim > 2:
            raise PcsslError(
                f"The field {field!r} has type {values.dtype} and shape {list(values.shape)}. "
                f"Only numbers of shape [{len(cloud)}] or [{len(cloud)}, columns] can be written."
            )
        values = values.astype({"?": "u1", "e": "f4"}.get(values.dtype.char, values.dtype))
        name = re.sub(r"[^\w\udc80-\udcff]", "_", field) if with_text else column_name(field)
        names: Sequence[str] = [name]
        if field == "normal" and values.shape[1:] == (3,):
            names = normal
        elif field == "color" and values.shape[1:] == (3,):
            names, values = COLOR, _stored_colors(values)
            if byte_colors and values.dtype != np.uint8:
                exact = dict(zip([EXACT + name for name in COLOR], values.T, strict=True))
                values = _bytes(np.asarray(unit_colors(values)))
        elif values.ndim == 2:
            names = [f"{name}__{column}" for column in range(values.shape[1])]
        if taken := columns.keys() & names:
            raise PcsslError(
                f"The field {field!r} would be a second column {min(taken)!r}. Rename it."
            )
        columns |= zip(names, values.reshape(len(cloud), -1).T, strict=True)
    return columns | exact


def _stored_colors(values: np.ndarray) -> np.ndarray:
    """Encode colours in the smallest dtype that `unit_colors` decodes without loss."""
    colors = unit_colors(values)
    if colors is None:
        raise PcsslError("The field 'color' must run from 0 to 1, to 255 or to 65535.")
    for kind in (np.uint8, np.uint16):
        stored = np.round(colors * np.iinfo(kind).max).astype(kind)
        if np.array_equal(np.asarray(unit_colors(stored)), colors):
            return stored
    return colors


def as_records(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """One little-endian structured array."""
    record = [
        (name, values.dtype.newbyteorder("<"), values.shape[1:]) for name, values in columns.items()
    ]
    records = np.empty(row_count(columns), record)
    for name, values in columns.items():
        records[name] = values
    return records


def record_columns(records: np.ndarray) -> dict[str, np.ndarray]:
    return {name: records[name] for name in records.dtype.names or ()}
