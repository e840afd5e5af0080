"""Clouds as text: XYZ, TXT, CSV, PTS and the like."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcssl.structures import PointCloud

from . import tables
from .columns import (
    COLOR,
    cloud_from_columns,
    columns_of,
    is_text,
    row_count,
    unit_colors,
    xyz_names,
)
from .editing import Edit, StoredColumns, format_numbers
from .faults import reading
from .point_table import PointTable, announced_count
from .tables import Line
from .text_columns import NamedColumns, name_columns

SUFFIXES = (".xyz", ".pts", ".txt", ".csv", ".asc", ".xyzn", ".xyzrgb")
_KIND = "a table of points"
_ROWS_AT_ONCE = 100_000
# Cells that a spreadsheet would run. A copy leaves harmless ones, such as "-north", as they are.
_ACTIVE_FORMULA = re.compile(r"^(?==|[-+@](?!nan\().*[(|!])", re.MULTILINE)


def read_text(path: Path, columns: Sequence[str] | None, if_unnamed: bool) -> PointCloud:
    with reading(path, _KIND):
        table = PointTable.read(path)
        named = name_columns(table, columns, if_unnamed)
        header_line = table.layout.header and table.layout.header.line
        header = {
            "comments": [
                line.text.strip() for line in table.layout.preamble if line != header_line
            ],
            "columns": named.names if named.is_given else None,
        }
        stored = {
            name: values
            for name, values in zip(named.names, named.values, strict=True)
            if not _is_spacer(name, values)
        }
        return cloud_from_columns(stored, path, header=header)


def _is_spacer(name: str, values: np.ndarray) -> bool:
    return name.startswith("column_") and values.dtype.kind == "f" and np.isnan(values).all()


def write_text(stream: BinaryIO, cloud: PointCloud, suffix: str) -> None:
    """Write a header line, and every value at full precision."""
    columns = columns_of(cloud, with_text=True)
    # In text, colours that are all 0 or 1 read as from 0 to 1.
    has_color = "color" in cloud.fields and COLOR[0] in columns
    if has_color and max(columns[name].max() for name in COLOR) <= 1:
        columns |= zip(COLOR, np.asarray(unit_colors(cloud.fields["color"])).T, strict=True)
    texts = {
        name: np.array([tables.escape_formula(cell) for cell in values.tolist()], object)
        for name, values in columns.items()
        if is_text(values)
    }
    _write_new_table(stream, columns | texts, suffix, has_text=bool(texts))


def copy_text(
    source: Path, stream: BinaryIO, edit: Edit, columns: Sequence[str] | None, suffix: str
) -> None:
    """Write an edited copy cell by cell, which preserves ids, long numbers and encodings."""
    with reading(source, _KIND):
        table = PointTable.read(source)
        named = name_columns(table, columns, if_unnamed=False)
        cells = dict(zip(named.names, table.cells, strict=False))
    keeps_layout = source.suffix.lower() == suffix
    mark = table.decimal_mark if keeps_layout else "."
    for name, values in zip(named.names, named.values, strict=True):
        if is_text(values):
            cells[name] = _substituted(cells[name], _ACTIVE_FORMULA, "'")
        elif not keeps_layout:
            cells[name] = _plain_numbers(cells[name], values)
    edited = edit.apply(StoredColumns(cells, {}, lambda values: format_numbers(values, mark)))
    if keeps_layout:
        _write_in_layout(stream, table, named, edited.values, edit.written_rows(row_count(cells)))
        return
    rest = dict(edited.values)
    axes = {axis: rest.pop(name) for axis, name in zip("xyz", xyz_names(rest) or (), strict=True)}
    has_text = any(is_text(values) for values in named.values)
    _write_new_table(stream, axes | rest, suffix, has_text)


def _substituted(cells: np.ndarray, pattern: re.Pattern[str], replacement: str) -> np.ndarray:
    """Substitute in every cell. Most columns have no match, which one search shows."""
    text, count = pattern.subn(replacement, "\n".join(cells))
    return np.array(text.split("\n"), object) if count else cells


def _plain_numbers(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With decimal points, ASCII minus signs and `nan`, which every program reads."""
    cells = _substituted(_substituted(cells, re.compile(","), "."), re.compile("−"), "-")
    cells = _substituted(cells, re.compile("[ \t]"), "")
    return np.where(np.isnan(values), "nan", cells)


def _write_new_table(
    stream: BinaryIO, columns: Mapping[str, np.ndarray], suffix: str, has_text: bool
) -> None:
    """`//` marks the header as CloudCompare does. CSV, and TXT with text, has commas."""
    has_commas = suffix == ".csv" or (has_text and suffix == ".txt")
    delimiter, prefix = (",", "") if has_commas else (" ", "//")
    names = [tables.escape_formula(name) for name in columns]
    if delimiter == " ":
        names = ["_".join(name.split()) for name in names]
    stream.write(_encoded([prefix + delimiter.join(_quoted(names, delimiter))], "\n"))
    for lines in _row_lines(columns, delimiter):
        stream.write(_encoded(lines, "\n"))


def _write_in_layout(
    stream: BinaryIO,
    table: PointTable,
    named: NamedColumns,
    columns: Mapping[str, np.ndarray],
    rows: np.ndarray,
) -> None:
    """With the source's byte-order mark, line ends, titles, header, delimiter and comments."""
    with table.path.open("rb") as source:
        start = source.read(1 << 16)
    newline = "\r\n" if b"\r\n" in start else "\n"
    if start.startswith(b"\xef\xbb\xbf"):
        stream.write(start[:3])
    stream.write(_encoded(_preamble(table, named, list(columns), len(rows)), newline))
    comments = _comments_by_row(table, rows)
    first = 0
    for lines in _row_lines(columns, table.delimiter):
        if comments:
            lines = [
                text
                for row, line in enumerate(lines, first)
                for text in (*comments.get(row, ()), line)
            ]
        stream.write(_encoded(lines, newline))
        first += _ROWS_AT_ONCE
    stream.write(_encoded(comments.get(len(rows), []), newline))


def _preamble(table: PointTable, named: NamedColumns, names: list[str], count: int) -> list[str]:
    """The lines before the first row. A header is added if the columns need one."""
    added, header = names[len(named.names) :], named.header
    unknown_header = _unknown_header(table, named)
    needs_header = header is None and bool(added or (named.is_given and unknown_header is None))
    lines = []
    for line in table.layout.preamble:
        if header is not None and line == header.line and added:
            text = line.text.rstrip(f" \t{header.delimiter}")
            is_prose = not text.rstrip('"').endswith(named.names[-1]) and line.is_comment
            start = [f"# {named.names[0]}", *named.names[1:]] if is_prose else [text]
            lines += [text] if is_prose else []
            lines.append(header.delimiter.join([*start, *added]))
        elif announced_count(line):
            lines.append(str(count))
        elif not (needs_header and line == unknown_header):
            lines.append(line.text)
    if needs_header:
        prefix = "" if table.path.suffix.lower() == ".csv" else "//"
        lines.append(prefix + table.delimiter.join(names))
    return lines


def _unknown_header(table: PointTable, named: NamedColumns) -> Line | None:
    """The header line, if any, that disagrees with the names used, and so must be replaced."""
    if table.layout.header and not table.layout.header.line.is_comment:
        return table.layout.header.line
    for line in table.layout.preamble[-1:]:
        cells = tables.split_cells(line.text, table.delimiter)
        if not line.is_comment and len(cells) == len(named.names):
            return line
    return None


def _comments_by_row(table: PointTable, rows: np.ndarray) -> dict[int, list[str]]:
    """The comments among the source's rows, under the written row that each precedes."""
    comments: dict[int, list[str]] = {}
    if table.data.rstrip(b"\n").endswith(table.body):
        return comments
    source_row = 0
    for line, is_row in table.lines():
        if is_row:
            source_row += 1
        elif line.is_comment:
            comments.setdefault(int(rows.searchsorted(source_row)), []).append(line.text)
    return comments


def _row_lines(columns: Mapping[str, np.ndarray], delimiter: str) -> Iterator[list[str]]:
    for first in range(0, row_count(columns), _ROWS_AT_ONCE):
        parts = (values[first : first + _ROWS_AT_ONCE] for values in columns.values())
        cells = [
            _quoted(part.tolist(), delimiter) if part.dtype == object else map(repr, part.tolist())
            for part in parts
        ]
        yield list(map(delimiter.join, zip(*cells, strict=True)))


def _quoted(cells: list[str], delimiter: str) -> list[str]:
    separators = " \t" if delimiter == " " else delimiter
    special, text = f'{separators}"\r\n', "".join(cells)
    quotes_empty = delimiter == " " and "" in cells
    if not (quotes_empty or any(character in text for character in special)):
        return cells
    pattern = re.compile(f"[{special}]|^$" if quotes_empty else f"[{special}]")
    return [
        '"{}"'.format(cell.replace('"', '""')) if pattern.search(cell) else cell for cell in cells
    ]


def _encoded(lines: Sequence[str], newline: str) -> bytes:
    return newline.join([*lines, ""]).encode(errors="surrogateescape")
