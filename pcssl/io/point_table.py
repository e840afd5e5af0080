"""The rows of a text file of points. pandas parses them; this finds them and names bad lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError

from . import tables
from .columns import has_xyz, xyz_names
from .tables import Layout, Line, number_cells, split_cells

_GAPS = ("", "n/a", "na", "#n/a", "null", "nan", "-nan", "-nan(ind)", "1.#qnan", "-1.#ind")
_NOT_A_ROW = rf"[{tables.BLANK}]*|{tables.COMMENT}.*"
_COUNT = rf"[{tables.BLANK}]*(\d+)[{tables.BLANK}]*"
_SAMPLED_ROWS = 50
_LONGEST_FIXED_TEXT = 32
_LONGEST_PREAMBLE = 10_000


def parse_rows(body: bytes, delimiter: str, width: int, **options: Any) -> Any:
    """A DataFrame of `width` columns. Short rows are padded, and long ones raise."""
    import pandas as pd

    return pd.read_csv(
        BytesIO(body),
        sep=r"\s+" if delimiter == " " else delimiter,
        names=range(width),
        index_col=False,
        skipinitialspace=True,
        low_memory=False,
        **options,
    )


@dataclass(frozen=True)
class PointTable:
    """Text is decoded with `surrogateescape`, so bytes that are not UTF-8 can be written back."""

    path: Path
    layout: Layout
    data: bytes  # the whole file, with LF line ends and no BOM

    @classmethod
    def read(cls, path: Path) -> "PointTable":
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        if b"\0" in data:
            raise PcsslError(f"{path} is binary or UTF-16. Save it as UTF-8 text.")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = islice(_lines(data), _LONGEST_PREAMBLE)
        layout = tables.sniff(lines, has_xyz, _row_fit)
        layout = _without_column_numbers(layout, next(lines, None))
        if layout.first_row is None:
            raise PcsslError(
                f"{path} has no line of three or more numbers. Save it with x, y and z in each "
                f"line, and without marks between thousands."
            )
        return cls(path, layout, data)

    @cached_property
    def _start(self) -> int:
        """The offset of the first row."""
        assert self.layout.first_row is not None
        return sum(map(len, islice(BytesIO(self.data), self.layout.first_row.number - 1)))

    @cached_property
    def body(self) -> bytes:
        """The rows alone."""
        skipped = rf"\n(?:{_skipped_lines(self.layout)})(?=\n|\Z)".encode()
        return re.sub(skipped, b"", b"\n" + self.data[self._start :])[1:]

    @property
    def delimiter(self) -> str:
        return self.layout.delimiter

    def lines(self) -> Iterator[tuple[Line, bool]]:
        """Each line from the first row on, and whether it is a row. Slow, so not for parsing."""
        skipped = re.compile(_skipped_lines(self.layout), re.ASCII)
        for line in islice(_lines(self.data), len(self.layout.preamble), None):
            yield line, not skipped.fullmatch(line.text)

    def rows(self) -> Iterator[Line]:
        return (line for line, is_row in self.lines() if is_row)

    def line_of(self, row: int) -> Line:
        return next(islice(self.rows(), row, None))

    @cached_property
    def _sample(self) -> list[Line]:
        return list(islice(self.rows(), _SAMPLED_ROWS))

    @cached_property
    def _width(self) -> int:
        """At least the number of cells in the first rows, the empty ones at their ends included."""
        if self.delimiter == " ":
            return max(len(line.text.split()) for line in self._sample)
        return 1 + max(line.text.count(self.delimiter) for line in self._sample)

    @cached_property
    def decimal_mark(self) -> str:
        if b"," not in self.body or (self.delimiter == "," and b'"' not in self.body):
            return "."
        rows = (split_cells(line.text, self.delimiter) for line in self._sample)
        numbers = [cell for cells in rows for cell in number_cells(cells)]
        point, comma = (next((cell for cell in numbers if mark in cell), None) for mark in ".,")
        if point and comma:
            raise PcsslError(
                f"{self.path} has both {comma!r} and {point!r}, so one mark may group thousands. "
                "Save it with one decimal mark and no grouping."
            )
        if point or comma:
            return "." if point else ","
        return "," if self.delimiter != "," and not re.search(rb"\d\.\d", self.body) else "."

    @cached_property
    def cells(self) -> list[np.ndarray]:
        """Each column as the strings that the file holds."""
        frame = self._parse(
            self.body, dtype=object, na_filter=False, encoding_errors="surrogateescape"
        )
        return [frame[index].to_numpy() for index in frame]

    def values(self) -> list[np.ndarray]:
        """Each column as float64, as integers that float64 would round, or as text."""
        from .number_rows import parse_number_rows

        plain = parse_number_rows(self.data, self._start, self.delimiter, self._width)
        if plain is not None:
            self._check_announced(plain.shape[1])
            return list(plain)
        frame = self._parse(
            self.body.replace("−".encode(), b"-"),
            decimal=self.decimal_mark,
            na_values=["", "nan", "NaN"],
            keep_default_na=False,
            encoding="latin-1",  # takes any bytes; text comes from `cells`
        )
        if b'"' in self.body and len(frame) != self.body.count(b"\n") + 1:
            self._check_quotes()
        self._check_announced(len(frame))
        header, width = self.layout.header, frame.shape[1]
        min_width = len(header.names) if header and self.delimiter != " " else 3
        while width > min_width and frame[width - 1].isna().all():
            width -= 1
        self._check_short_rows(frame[width - 1].isna().to_numpy(), width)
        return [self._column(index, frame[index].to_numpy()) for index in range(width)]

    def first_non_number(self, index: int) -> tuple[Line, str] | None:
        """The line and the cell that make a column text."""
        for row, cell in enumerate(self.cells[index]):
            if self._number(cell) is None:
                return self.line_of(row), cell
        return None

    def _parse(self, body: bytes, **options: Any) -> Any:
        from pandas.errors import ParserError

        try:
            return parse_rows(body, self.delimiter, self._width, **options)
        except ParserError:
            self._check_quotes()
            for line in self.rows():
                if (count := len(split_cells(line.text, self.delimiter))) > self._width:
                    raise self._ragged(line, count, self._width) from None
            raise

    def _column(self, index: int, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind in "iu":
            return values if _exceeds_float64(values) else values.astype(np.float64)
        if values.dtype.kind == "f":
            has_long_integers = (np.abs(values) >= 2**53).any() and any(
                len(cell) > 15 and cell.isdecimal() for cell in self.cells[index]
            )
            if not has_long_integers:
                return values
        elif not isinstance(values[0], int):  # which are booleans, or have over 64 bits
            numbers = list(_until_none(map(self._number, self.cells[index])))
            if len(numbers) == len(values):
                return np.array(numbers)
        texts = [tables.unescape_formula(cell.strip()) for cell in self.cells[index]]
        # In NumPy's own strings, every row is as wide as the longest.
        return np.array(texts, str if max(map(len, texts)) <= _LONGEST_FIXED_TEXT else object)

    def _number(self, cell: str) -> float | None:
        if (cell := cell.strip().rstrip(",;")).lower() in _GAPS:
            return np.nan
        other_mark = "." if self.decimal_mark == "," else ","
        return None if other_mark in cell else tables.parse_number(cell)

    def _check_announced(self, count: int) -> None:
        if not any(map(announced_count, self.layout.preamble)):
            return
        # PTS announces each scan by a line with its number of points.
        announced = sum(map(int, re.findall(rf"\n{_COUNT}(?=\n|\Z)".encode(), b"\n" + self.data)))
        if count < announced:
            raise PcsslError(
                f"{self.path} announces {announced:,} points, but holds {count:,}. It is "
                "truncated; export it again, or remove the count."
            )

    def _check_quotes(self) -> None:
        opening = re.compile(rf'(^|{self.delimiter})\s*"([^"]|"")*$')
        for line in self.rows():
            if line.text.count('"') % 2 and opening.search(line.text):
                raise PcsslError(
                    f"Line {line.number} of {self.path} opens a quote and does not close it. Keep "
                    "each point on one line."
                )

    def _check_short_rows(self, ends_in_gap: np.ndarray, width: int) -> None:
        if not ends_in_gap.any():
            return
        for line, is_suspect in zip(self.rows(), ends_in_gap, strict=False):
            # Only a delimiter shows that the last cells are empty, and not cut off.
            if not is_suspect or (
                self.delimiter != " " and line.text.count(self.delimiter) >= width - 1
            ):
                continue
            if (count := len(split_cells(line.text, self.delimiter))) < width and not (
                self.delimiter == " " and line.text.rstrip().endswith('""')
            ):
                raise self._ragged(line, count, width)

    def _ragged(self, line: Line, count: int, width: int) -> PcsslError:
        return PcsslError(
            f"Line {line.number} of {self.path} has {count} values, but others have {width}: "
            f"{line.text.strip()[:60]!r}. Mend or remove it."
        )


def announced_count(line: Line) -> int | None:
    match = re.fullmatch(_COUNT, line.text, re.ASCII)
    return int(match[1]) if match else None


def _skipped_lines(layout: Layout) -> str:
    has_counts = any(map(announced_count, layout.preamble))
    pattern = f"{_NOT_A_ROW}|{_COUNT}" if has_counts else _NOT_A_ROW
    header, mark = layout.header, layout.delimiter
    if header is None or mark == " " or header.names[0] in (xyz_names(header.names) or ()):
        return pattern
    # If the first column holds names, a full row that starts with # is no comment.
    full_row = rf"{tables.HASH_CELL}(?:[^{mark}\n]*{mark}){{{len(header.names) - 1}}}"
    return f"(?!{full_row})(?:{pattern})"


def _without_column_numbers(layout: Layout, second_row: Line | None) -> Layout:
    """Skip a first row of 0, 1, 2, …, which pandas writes as the header of unnamed columns."""
    if layout.header or layout.first_row is None or second_row is None:
        return layout
    cells = [cell for cell in split_cells(layout.first_row.text, layout.delimiter) if cell]
    is_counting = cells == [str(place) for place in range(len(cells))]
    if not is_counting or all(map(str.isdecimal, split_cells(second_row.text, layout.delimiter))):
        return layout
    return layout._replace(preamble=[*layout.preamble, layout.first_row], first_row=second_row)


def _lines(data: bytes) -> Iterator[Line]:
    return tables.numbered_lines(line.decode(errors="surrogateescape") for line in BytesIO(data))


def _row_fit(cells: Sequence[str], delimiter: str) -> int:
    """Rate cells as a point. Two numbers of three suffice, so a damaged row is not a title."""
    count = len(number_cells(cells)) if len(cells) >= 3 else 0
    is_mostly_numbers = 2 * count > len(cells)
    if count >= 3 and (is_mostly_numbers or delimiter != " "):
        return tables.ROW + 1
    if is_mostly_numbers:
        return tables.ROW
    return tables.ROW_UNDER_HEADER if count else tables.NO_ROW


def _exceeds_float64(integers: np.ndarray) -> bool:
    return max(-int(integers.min()), int(integers.max())) >= 2**53


def _until_none(values: Iterator[float | None]) -> Iterator[float]:
    for value in values:
        if value is None:
            return
        yield value
