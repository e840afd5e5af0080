"""The header, delimiter and cells of a text table, as programs and spreadsheets save it.

Clouds, lists of labels and box files all find their layout through `sniff`.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import StringIO
from pathlib import Path
from typing import NamedTuple

# A space stands for any white space. Commas come last: beside another delimiter they are
# decimal marks.
DELIMITERS = ";\t ,"
BLANK = ' \t,;"\x1a'
# A spreadsheet's error values start with # too, and stand where a number should.
COMMENT = r"[ \t]*\"?(//|%|#(?!N/A|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?|#{2,}[,;\t]))"
# Under a header, a line that starts like this may be a row: "#3" or "#ff0000".
HASH_CELL = r"[ \t]*\"?#\w"
SUMMARIES = ("total", "totals", "sum", "average", "mean")
# How well the cells of a line fit the caller's kind of row.
NO_ROW, ROW_UNDER_HEADER, ROW = range(3)

_NUMBER = re.compile(r"[-+−]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I)
_FORMULA = r"[=+\-@\t\r]"
_HEAD_BYTES, _HEAD_LINES = 4096, 20


class Line(NamedTuple):
    number: int
    text: str

    @property
    def is_comment(self) -> bool:
        return bool(re.match(COMMENT, self.text))


class Header(NamedTuple):
    line: Line
    delimiter: str
    names: list[str]


class Layout(NamedTuple):
    preamble: list[Line]  # titles, comments, counts and the header
    header: Header | None
    first_row: Line | None
    delimiter: str


def numbered_lines(lines: Iterable[str]) -> Iterator[Line]:
    """The lines that are not blank, numbered from 1."""
    for number, text in enumerate(lines, 1):
        if (text := text.rstrip("\r\n")).strip(BLANK):
            yield Line(number, text)


def read_head(path: Path) -> list[Line]:
    """The first lines, which are enough to tell what a table holds."""
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        return list(numbered_lines(stream.read(_HEAD_BYTES).split("\n")))[:_HEAD_LINES]


def sniff(
    lines: Iterable[Line],
    is_header: Callable[[Sequence[str]], bool],
    row_fit: Callable[[Sequence[str], str], int],
) -> Layout:
    """Read lines up to the first row, and choose the delimiter under which that row fits best.

    Args:
        is_header: Whether these column names are those of the expected table.
        row_fit: For the cells that a delimiter gives: `NO_ROW`, `ROW_UNDER_HEADER`, or `ROW` or
            more. Of equal fits, the header's delimiter wins.
    """
    preamble: list[Line] = []
    header: Header | None = None
    for line in lines:
        # Under a comment that names columns, there may still be titles.
        is_headed = header is not None and not re.match(r"\s*[#%]", header.line.text)
        if candidate := find_header(line, is_header):
            if header is None or header.line.is_comment or not line.is_comment:
                header = candidate
        elif not line.is_comment or (is_headed and re.match(HASH_CELL, line.text)):
            delimiters = dict.fromkeys([header.delimiter, *DELIMITERS] if header else DELIMITERS)
            fits = {mark: row_fit(split_cells(line.text, mark), mark) for mark in delimiters}
            delimiter = max(fits, key=fits.__getitem__)
            if fits[delimiter] >= (ROW_UNDER_HEADER if is_headed and not line.is_comment else ROW):
                return Layout(preamble, header, line, delimiter)
        preamble.append(line)
    return Layout(preamble, header, None, header.delimiter if header else ",")


def find_header(line: Line, is_header: Callable[[Sequence[str]], bool]) -> Header | None:
    return next((header for header in header_readings(line) if is_header(header.names)), None)


def header_readings(line: Line) -> Iterator[Header]:
    """The line as column names: under each delimiter that it contains, and last under spaces."""
    text = re.sub(r"^\s*(//|%|#)+\s*", "", line.text)
    for delimiter in ";\t,":
        if delimiter in text.strip():
            yield Header(line, delimiter, split_cells(text, delimiter))
    # A unit in brackets belongs to the name before it.
    text = re.sub(r"\s+(\(.*?\)|\[.*?\])", lambda unit: "".join(unit[0].split()), text)
    yield Header(line, " ", split_cells(text, " "))


def split_cells(text: str, delimiter: str) -> list[str]:
    """One line's cells, without the empty ones at its end."""
    text = " ".join(text.split()) if delimiter == " " else text.rstrip(f" \t{delimiter}")
    return next((cells for _, cells in split_records([text], delimiter)), [])


def split_records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that is not blank, with the number of its last line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def parse_number(cell: str) -> float | None:
    """With a decimal point or comma. None if the cell is no number."""
    if not _NUMBER.fullmatch(cell):
        return None
    return float(cell.replace("−", "-").replace(",", "."))


def number_cells(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if _NUMBER.fullmatch(cell)]


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Format rows as CSV, escaping text that a spreadsheet would run as a formula."""
    lines = []
    for row in rows:
        text = StringIO()
        # Only under its own line end does the writer quote both CR and LF.
        csv.writer(text).writerow(
            escape_formula(cell) if isinstance(cell, str) else cell for cell in row
        )
        lines.append(text.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def escape_formula(cell: str) -> str:
    is_formula = re.match(_FORMULA, cell) and not re.fullmatch(r"-\d+", cell)
    return f"'{cell}" if is_formula else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and re.match(_FORMULA, cell[1:]) else cell
