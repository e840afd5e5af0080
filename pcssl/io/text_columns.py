"""Naming the columns of a text table: by its header, by the user's names, or by its values."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcssl.errors import PcsslError

from . import tables
from .columns import (
    COLOR,
    NORMAL,
    axis_of,
    check_names,
    has_xyz,
    is_text,
    is_whole,
    numeric_names,
    plain_name,
    rival_axis_names,
    unit_colors,
    xyz_names,
)
from .point_table import PointTable
from .tables import Header

_NAME_THEM = (
    "Add a header line with x, y and z, or name each column by --columns (in Python, columns=)."
)
# CloudCompare writes these names with their spaces, also when spaces separate the columns.
_NAMES_WITH_SPACES = re.compile(
    r"\b(return number|number of returns|scan direction( flag)?|edge of flight line|"
    r"scan angle( rank)?|point source id|gps time|user data|scanner channel|near infrared|"
    r"(synthetic|keypoint|withheld|overlap) flag|original cloud index|scalar field( #\d+)?)(?!\S)",
    re.IGNORECASE,
)
_PROSE_BEFORE = re.compile(
    r"^.*(: |\b(format|columns|fields|coordinates|points|are|is|of|with) )", re.IGNORECASE
)
_PROSE_AFTER = re.compile(r" (in|are|is|from|coordinates|values)( .*|$)", re.IGNORECASE)
_COLUMN_WORDS = ("id", "index", "time", "timestamp", "intensity", "label")
_AFTER_XYZ = {".xyzn": NORMAL, ".xyzrgb": COLOR}
_MIN_UNIX_TIME, _MIN_MAP_COORDINATE = 1e8, 2e4


class NamedColumns(NamedTuple):
    names: list[str]
    values: list[np.ndarray]
    header: Header | None  # if the names come from it
    is_given: bool  # whether they are the user's


def name_columns(
    table: PointTable, user_names: Sequence[str] | None, if_unnamed: bool
) -> NamedColumns:
    """Parse the table and name its columns. For the arguments, see `pcssl.io.read`."""
    if any(line.text.lower().startswith("ncols") for line in table.layout.preamble):
        raise PcsslError(f"{table.path} is a raster of heights. Export its cells as x, y and z.")
    values = table.values()
    width = len(values)
    header = _choose_header(table, width)
    is_named = header is not None and len(header.names) == width
    if user_names and not (if_unnamed and (is_named or width == 3 < len(user_names))):
        check_names(user_names, (len(values[0]), width), table.path)
        columns = NamedColumns(list(user_names), values, None, True)
    elif header is not None and _names_columns(table, header, width):
        names = [*header.names, *[""] * width][:width]
        names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
        columns = NamedColumns(names, values, header, False)
    else:
        _refuse_unknown_header(table, width)
        columns = NamedColumns(_guess_names(table, values), values, None, False)
    _check_numbers(table, columns)
    return columns


def _choose_header(table: PointTable, width: int) -> Header | None:
    """Of the comments that name x, y and z, the last that fits the rows."""
    header = table.layout.header
    if header is None or not header.line.is_comment:
        return header and _with_whole_names(header, width)
    readings = (tables.find_header(line, has_xyz) for line in reversed(table.layout.preamble))
    comments = [_with_whole_names(_without_prose(h), width) for h in readings if h is not None]
    comments = [comment for comment in comments if has_xyz(comment.names)]
    fitting = (comment for comment in comments if len(comment.names) == width)
    return next(fitting, next(iter(comments), None))


def _without_prose(comment: Header) -> Header:
    """Extract the names from a comment such as "Coordinates: x y z in metres"."""
    if "=" in comment.line.text or tables.number_cells(comment.names):
        return comment._replace(names=[])
    text = comment.delimiter.join(comment.names)
    text = re.sub(_PROSE_AFTER, "", re.sub(_PROSE_BEFORE, "", text))
    return comment._replace(names=text.split(comment.delimiter))


def _with_whole_names(header: Header, width: int) -> Header:
    """Rejoin known names with spaces, if the header has more names than there are columns."""
    if header.delimiter != " " or len(header.names) <= width:
        return header
    text = _NAMES_WITH_SPACES.sub(lambda name: name[0].replace(" ", "_"), " ".join(header.names))
    return header._replace(names=text.split())


def _names_columns(table: PointTable, header: Header, width: int) -> bool:
    """Whether the header names the columns. Raise if it contradicts the rows.

    A comment that only repeats the default order x, y, z gives False.
    """
    names, where = header.names, f"Line {header.line.number} of {table.path}"
    distinct = {name.lower() for name in names if name}
    if len(names) == width and len(distinct) == len([name for name in names if name]):
        if rivals := rival_axis_names(names):
            raise PcsslError(
                f"{where} has {' and '.join(map(repr, rivals))} for one axis. Rename the one that "
                "is not meant, or call the right ones x, y and z."
            )
        return True
    places = [names.index(name) for name in xyz_names(names) or ()]
    if header.line.is_comment and (
        (places == [0, 1, 2] and len(names) == 3) or (width == 3 and places == sorted(places))
    ):
        return False
    if len(names) > width:
        raise PcsslError(
            f"{where} is a header with more names than the rows have cells: {len(names)} for "
            f"{width}. Put names with spaces in quotes, or name each column by --columns (in "
            "Python, columns=)."
        )
    raise PcsslError(
        f"{where} has {len(distinct)} different names for {width} columns. If commas are decimal "
        "marks too, save it with semicolons; else name each column by --columns (in Python, "
        "columns=)."
    )


def _refuse_unknown_header(table: PointTable, width: int) -> None:
    """A header without x, y and z must not be skipped as a title if it contradicts the guess."""
    for line in table.layout.preamble:
        header = next(tables.header_readings(line))
        is_prose = line.is_comment and (
            _without_prose(header) != header or any(name[:1].isdigit() for name in header.names)
        )
        if len(header.names) != width or is_prose or tables.number_cells(header.names):
            continue
        plain = [plain_name(name) for name in header.names]
        if any(re.fullmatch(r"(lat|latitude|lon|lng|long|longitude)(deg.*)?", n) for n in plain):
            raise PcsslError(
                f"{table.path} is in degrees of latitude and longitude. Project it to metres."
            )
        axes = {axis: place for place, name in enumerate(plain) if (axis := axis_of(name))}
        is_last = line == table.layout.preamble[-1]
        is_header = not line.is_comment or (
            header.delimiter == table.delimiter != " " or bool(set(plain) & {*_COLUMN_WORDS})
        )
        is_misplaced = any("xyz".index(axis) != place for axis, place in axes.items())
        if (is_last and is_header and width > 3) or (is_misplaced and (is_header or len(axes) > 1)):
            raise PcsslError(
                f"{table.path} has the columns {', '.join(header.names)}, but not x, y and z. "
                f"{_NAME_THEM}"
            )


def _guess_names(table: PointTable, values: Sequence[np.ndarray]) -> list[str]:
    """x, y and z come first. The rest is named only where it can mean one thing."""
    if values[0].dtype.kind == "f" and not (has_x := np.isfinite(values[0])).all() and has_x.any():
        values = [column[has_x] for column in values]
    if len(values) > 3 and _starts_with_index(values):
        raise PcsslError(
            f"The first column of {table.path} may number the rows, or the first columns may be "
            f"indices of a grid, so it is unclear which are x, y and z. {_NAME_THEM}"
        )
    names, suffix = ["x", "y", "z"], table.path.suffix.lower()
    if suffix in _AFTER_XYZ and len(values) == 6:
        return [*names, *_AFTER_XYZ[suffix]]
    if suffix == ".pts" and len(values) in (4, 7, 10):
        names.append("intensity")
    if any(column.dtype.kind != "f" for column in values[len(names) :]):
        return [*names, *(f"column_{place + 1}" for place in range(len(names), len(values)))]
    while len(values) - len(names) in (3, 6):
        triple = np.stack(values[len(names) :][:3], axis=1)
        if NORMAL[0] not in names and _has_unit_length(triple) and not _is_primary_color(triple):
            names += NORMAL
        elif COLOR[0] not in names and _is_color(triple):
            names += COLOR
        else:
            break
    return [*names, *(f"extra__{place}" for place in range(len(values) - len(names)))]


def _starts_with_index(values: Sequence[np.ndarray]) -> bool:
    """Whether the first columns look like names, point numbers, grid indices or times."""
    first = values[0]
    if first.dtype.kind != "f":
        return not is_text(first) or not _is_mostly_numbers(first)
    if len(first) < 3:
        return False
    steps = np.diff(first)
    if (steps >= 0).all() and _is_time_or_station(values):
        return True
    if _has_fractions(first):
        return False
    if (steps > 0).all() or (steps.any() and _has_fractions(values[1])):
        return True
    if len(values) > 4 and not _has_fractions(values[2]) and _is_grid(first, values[1]):
        return True
    # Whole x and y are a raster's, unless what follows could be the coordinates instead.
    for start in range(1, min(4, len(values) - 2)):
        triple = values[start : start + 3]
        if all(map(_has_fractions, triple[:2])) and triple[2].dtype.kind == "f":
            after_xyz = np.stack(values[3:6], axis=1) if len(values) >= 6 else None
            return not (after_xyz is not None and _has_unit_length(after_xyz))
    return False


def _is_time_or_station(values: Sequence[np.ndarray]) -> bool:
    """Whether a non-decreasing first column is a time or a station, and not a sorted x."""
    if values[0][0] > _MIN_UNIX_TIME:
        return True
    if not all(map(_has_fractions, values[1:4])):
        return False
    steps = np.diff(values[0])
    is_even = np.mean(np.abs(steps - np.median(steps)) < 0.01 * np.median(steps)) > 0.9
    # On a map, x and y are both large, and z is not.
    x, y, z = (abs(np.nanmedian(column)) > _MIN_MAP_COORDINATE for column in values[:3])
    return bool(is_even or x != y or z)


def _is_grid(rows: np.ndarray, columns: np.ndarray) -> bool:
    """Whether these count the cells of a grid from 0 or 1."""
    if columns.dtype.kind != "f" or _has_fractions(columns):
        return False
    starts_at_one = all(0 <= indices.min() <= 1 for indices in (rows, columns))
    return bool(starts_at_one and (rows.max() + 1) * (columns.max() + 1) < 4 * len(rows))


def _has_fractions(column: np.ndarray) -> bool:
    return column.dtype.kind == "f" and not is_whole(column[np.isfinite(column)])


def _has_unit_length(triple: np.ndarray) -> bool:
    if triple.dtype.kind != "f":
        return False
    return bool(np.mean(np.abs(np.linalg.norm(triple, axis=1) - 1) < 1e-3) >= 0.5)


def _is_primary_color(triple: np.ndarray) -> bool:
    """Pure red, green and blue have unit length too. Blue alone is rather a floor's normal."""
    return bool(((triple == 0) | (triple == 1)).all() and triple[:, :2].any())


def _is_color(triple: np.ndarray) -> bool:
    return is_whole(triple) and triple.max() > 1 and unit_colors(triple) is not None


def _is_mostly_numbers(column: np.ndarray) -> bool:
    sample = column[:: 1 + len(column) // 1000].tolist()
    return len(tables.number_cells(sample)) >= max(1, 0.9 * len(sample) - 1)


def _check_numbers(table: PointTable, columns: NamedColumns) -> None:
    """Refuse text among coordinates, a stray character among numbers, and a row of sums."""
    texts = [values for values in columns.values if is_text(values)]
    if any(values[-1].lower() in tables.SUMMARIES for values in texts):
        line = table.line_of(len(texts[0]) - 1)
        raise PcsslError(f"Line {line.number} of {table.path} sums up the others. Remove it.")
    axes, numeric = xyz_names(columns.names) or (), numeric_names(columns.names)
    is_guessed = columns.header is None and not columns.is_given
    for index, (name, values) in enumerate(zip(columns.names, columns.values, strict=True)):
        if not is_text(values):
            continue
        if name in axes or ((is_guessed or name in numeric) and _is_mostly_numbers(values)):
            if (fault := table.first_non_number(index)) is None:
                continue
            line, cell = fault
            or_name_it = "" if name in numeric else ", or name each column by --columns"
            raise PcsslError(
                f"Line {line.number} of {table.path} has {cell[:40]!r} as {name}. Make it a "
                f"number{or_name_it}."
            )
