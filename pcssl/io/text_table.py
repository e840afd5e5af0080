"""Finding the rows and cells of a table in text, as programs and spreadsheets save it."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcssl.errors import PcsslError

from .columns import xyz_names

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
# A spreadsheet's error values start with # too, and stand where a number should.
_COMMENT = re.compile(r"\"?(//|%|#(?!N/A|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?|#{2,}[,;\t]))")
_MISSING = ("", "n/a", "na", "#n/a", "null")
_BLANK = ' \t,;"\x1a'


class Line(NamedTuple):
    number: int
    text: str


class Table(NamedTuple):
    preamble: list[Line]  # titles, comments, counts and the header
    rows: list[Line]
    delimiter: str | None
    columns: list[np.ndarray]


def split_table(path: Path) -> Table:
    text = path.read_text("utf-8-sig", "replace").replace("−", "-")
    if "\0" in text:
        raise PcsslError(f"{path} is binary or UTF-16. Save it as UTF-8 text.")
    lines = [Line(*each) for each in enumerate(text.split("\n"), 1) if each[1].strip(_BLANK)]
    first = next((place for place, line in enumerate(lines) if _is_row(line.text)), None)
    if first is None:
        raise PcsslError(
            f"{path} has no line of three or more numbers. Save it with x, y and z in each "
            f"line, and without marks between thousands."
        )
    # Whatever follows a header is a row, unless it has no number at all, as a line of units.
    headed = next((place for place in range(first) if _is_header(lines[place].text)), first)
    first = next(
        (place for place in range(headed + 1, first) if _has_number(lines[place].text)), first
    )
    preamble, rows = (
        lines[:first],
        [each for each in lines[first:] if not _COMMENT.match(each.text.lstrip())],
    )
    rows = _without_counts(path, preamble, rows)
    delimiter = _delimiter(rows[0].text)
    return Table(preamble, rows, delimiter, _parse(path, rows, delimiter))


def _delimiter(row: str) -> str | None:
    """The one that gives most numbers; None stands for any white space.

    Commas come last, since beside another delimiter they are decimal marks.
    """

    def numbers(delimiter: str | None) -> int:
        cells = _cells(row, delimiter)
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) if len(cells) > 2 else 0

    marks = (";", "\t", None, ",") if ", " not in row else (";", "\t", ",", None)
    return next((mark for mark in marks if numbers(mark) >= 3), max(marks, key=numbers))


def _cells(row: str, delimiter: str | None) -> list[str]:
    """Without the empty cells at its end."""
    row = row.rstrip(f" \t{delimiter or ''}")
    reader = csv.reader(
        [row if delimiter else " ".join(row.split())],
        delimiter=delimiter or " ",
        skipinitialspace=True,
    )
    return [cell.strip() for cell in next(reader, [])]


def _count_numbers(row: str) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in _cells(row, _delimiter(row)))


def _is_header(line: str) -> bool:
    return not _COMMENT.match(line.lstrip()) and bool(xyz_names(names_in(line, None)))


def _has_number(line: str) -> bool:
    is_count = line.strip(_BLANK).isdecimal()
    return not (is_count or _COMMENT.match(line.lstrip())) and _count_numbers(line) > 0


def _is_row(line: str) -> bool:
    """Two numbers in three cells suffice, or a damaged first row would pass for a title."""
    if _COMMENT.match(line.lstrip()):
        return False
    cells, numbers = len(_cells(line, _delimiter(line))), _count_numbers(line)
    return (
        cells >= 3
        and numbers >= 2
        and (2 * numbers > cells or (numbers >= 3 and _delimiter(line) is not None))
    )


def _without_counts(path: Path, preamble: Sequence[Line], rows: list[Line]) -> list[Line]:
    """PTS announces each scan by a line with its number of points."""

    def count(line: Line) -> int | None:
        bare = line.text.strip(_BLANK)
        return int(bare) if bare.isdecimal() else None

    if not any(count(line) is not None for line in preamble):
        return rows
    announced = sum(count(line) or 0 for line in (*preamble, *rows))
    rows = [row for row in rows if count(row) is None]
    if len(rows) < announced:
        raise PcsslError(
            f"{path} announces {announced:,} points, but holds {len(rows):,}. It is truncated; "
            "export it again, or remove the count."
        )
    return rows


def _parse(path: Path, rows: Sequence[Line], delimiter: str | None) -> list[np.ndarray]:
    """Each column as float64, or as text if it holds any."""
    texts = [row.text.rstrip(f" \t{delimiter or ''}") for row in rows]
    if delimiter != "," and any("," in text for text in texts):
        cells = [_cells(text, delimiter) for text in texts]
    else:
        try:
            table = np.loadtxt(texts, delimiter=delimiter, comments=None, quotechar='"', ndmin=2)
            return list(table.T)
        except ValueError:  # text, gaps or a fault, which the slow way can name
            cells = [_cells(text, delimiter) for text in texts]
    width = max(map(len, cells))
    for row, own in zip(rows, cells, strict=True):
        # Only a delimiter shows that the last cells are empty, and not cut off.
        if len(own) < width and (delimiter is None or row.text.count(delimiter) < width - 1):
            raise PcsslError(
                f"Line {row.number} of {path} has {len(own)} values, but others have {width}: "
                f"{row.text.strip()[:60]!r}. Mend or remove it."
            )
        own += [""] * (width - len(own))
    numbers = [cell for own in cells for cell in own if _NUMBER.fullmatch(cell)]
    comma = next((cell for cell in numbers if "," in cell), None)
    if comma and (point := next((cell for cell in numbers if "." in cell), None)):
        raise PcsslError(
            f"{path} has both {comma!r} and {point!r}, so one mark may group thousands. Save it "
            "with one decimal mark and no grouping."
        )
    return [_column(column) for column in zip(*cells, strict=True)]


def _column(cells: Sequence[str]) -> np.ndarray:
    if all(map(is_number_or_gap, cells)):
        return np.array(
            [
                np.nan if cell.lower() in _MISSING else float(cell.replace(",", "."))
                for cell in cells
            ]
        )
    return np.array(cells)


def names_in(line: str, delimiter: str | None) -> list[str]:
    line = re.sub(r"^\s*(//|%|#)+\s*", "", line)
    own = next(
        (mark for mark in (delimiter, ";", "\t", ",") if mark and mark in line.strip()), None
    )
    return _cells(line if own else re.sub(r"\s*(\(.*?\)|\[.*?\])", "", line), own)


def is_comment(line: Line) -> bool:
    return bool(_COMMENT.match(line.text.lstrip()))


def is_number_or_gap(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in _MISSING
