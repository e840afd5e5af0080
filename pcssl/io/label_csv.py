"""CSV files that list clouds with their labels."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from pcssl.errors import PcsslError

from . import tables
from .columns import has_xyz
from .faults import check_file, reading
from .marks import is_prediction
from .tables import Layout, Line

SPLIT = "split.csv"
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), "test"),
}
PREDICTION_COLUMNS = ("file", "label", "score")
# The headers of a classifier's predictions, and of the table of `explore`.
_RESULTS = re.compile(r"file,label,score(,unknown)?(,\"?probability_.*)?|file,cluster,oddness,.*")
SKIPPED_COLUMNS = ("file", "problem")
# A header names the column `file` and at least one of these.
_DETAILS = ("label", "value", "split", "group")
_FILE = ("file", "filename", "filepath", "path", "scan", "name")
_LABEL = ("label", "class", "category", "classname", "labels")
_FILE_NAME = re.compile(r"\.[A-Za-z]\w*$")
_NO_LABEL = re.compile(
    r"^(#?N/A|(?-i:NA)|NaN|null|#(DIV/0|VALUE|REF|NUM|NULL)!|#NAME\?)$", re.IGNORECASE
)
_WHOLE = re.compile(r"-?(\d+([.,]0+)?|\d([.,]\d+)?[Ee]\+\d\d)")


class Row(NamedTuple):
    line: int
    file: str
    label: str
    value: str
    split: str
    group: str


def is_sheet(path: Path) -> bool:
    """Whether this is a list of files, and so no cloud."""
    head = tables.read_head(path)
    if (header := _sniff(head).header) is None:
        return _starts_with(head, SKIPPED_COLUMNS)
    later = (line for line in head if line.number >= header.line.number)
    return not any(tables.find_header(line, has_xyz) for line in later)


def lists_files(path: Path) -> bool:
    """Whether a file that was passed by name is a list of labels, with or without a header."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return False
    with reading(path, "a CSV in UTF-8", "Save it as CSV UTF-8."):
        head = tables.read_head(path)
    # The rows of a cloud have numbers, and no names of files.
    cells = re.split(r'[\s,;"]+', " ".join(line.text for line in head[-3:]))
    is_utf16 = any("\0" in cell for cell in cells)  # which `read_labels` refuses with advice
    return is_utf16 or is_sheet(path) or any(map(_FILE_NAME.search, cells))


def is_predictions(path: Path) -> bool:
    """Whether this is a table that `predict` or `explore` wrote, with a row for each file.

    A classifier's is known by its header. Any other may look like a cloud or like a list of
    labels, so it is known only by the record of its writing.
    """
    head = tables.read_head(path)
    if head and _RESULTS.fullmatch(head[0].text):
        return True
    return bool(head) and "file" in head[0].text.split(",") and is_prediction(path)


def _starts_with(head: Sequence[Line], columns: Sequence[str]) -> bool:
    return bool(head) and head[0].text == ",".join(columns)


def read_labels(path: Path) -> list[Row]:
    """The rows of a CSV of labels. Without a header, its columns are the file and the label."""
    check_file(path)
    with reading(path, "a CSV in UTF-8", "Save it as CSV UTF-8."):
        lines = StringIO(path.read_text(encoding="utf-8-sig")).readlines()
        _, header, _, delimiter = _sniff(tables.numbered_lines(lines))
        start = header.line.number if header else 0
        records = [
            (start + number, [tables.unescape_formula(cell) for cell in cells])
            for number, cells in tables.split_records(lines[start:], delimiter)
        ]
    names = _meanings(header.names) if header else ["file", "label"]
    for name in ("file", *_DETAILS):
        if names.count(name) > 1:
            raise PcsslError(f"{path} has several columns for the {name}. Keep one.")
    table: list[tuple[int, dict[str, str]]] = []
    for number, cells in records:
        row = dict(zip(names, cells, strict=False))
        file = row.get("file", "")
        is_note = cells[0].startswith("#") or not any(cells[1:])
        if is_note and not os.path.isfile(path.parent / file.replace("\\", "/")):
            continue
        if not (header or table or Path(file).suffix):
            raise PcsslError(
                f"Line {number} of {path} has {', '.join(cells)}, which is neither a file and its "
                "label nor a header that names them. Call the columns file and label."
            )
        if any(cells[len(names) :]) or (not file and (row.get("label") or row.get("value"))):
            raise PcsslError(
                f"Line {number} of {path} does not fit the columns {', '.join(names)}. "
                "Start with a header that names file and label, and put names that hold "
                f"{delimiter!r} in quotes."
            )
        if file and not _is_header(cells):  # joined lists repeat the header
            table.append((number, row))
    split = _split_column(names, [row for _, row in table])
    rows = [
        Row(
            number,
            row["file"],
            *(_NO_LABEL.sub("", row.get(name, "")) for name in ("label", "value", split, "group")),
        )
        for number, row in table
    ]
    if all(_WHOLE.fullmatch(row.label or "0") for row in rows):
        return [row._replace(label=as_whole(row.label)) for row in rows]
    return rows


def is_no_label(cell: str) -> bool:
    return bool(_NO_LABEL.match(cell))


def as_whole(label: str) -> str:
    """A column of class numbers that has gaps is often saved as 1.0, 2.0 and so on."""
    if re.fullmatch(r"-?\d*", label) or not _WHOLE.fullmatch(label):
        return label
    return f"{float(label.replace(',', '.')):.15g}"


def _sniff(lines: Iterable[Line]) -> Layout:
    layout = tables.sniff(lines, _is_header, _row_fit)
    header = layout.header
    # Words between spaces may as well be a title, such as "Scan labels".
    if header and header.delimiter == " " and (layout.delimiter != " " or len(header.names) > 3):
        return layout._replace(header=None)
    return layout


def _meanings(names: Sequence[str]) -> list[str]:
    """The names in a plain spelling, with `file` and `label` for the likeliest of each."""
    plain = [re.sub(r"[\W_]", "", name).lower() for name in names]
    meanings = {
        next((name for name in spellings if name in plain), None): meaning
        for meaning, spellings in (("file", _FILE), ("label", _LABEL))
    }
    return [meanings.get(name, name) for name in plain]


def _is_header(names: Sequence[str]) -> bool:
    meanings = _meanings(names)
    return "file" in meanings and any(name in meanings for name in _DETAILS)


def _row_fit(cells: Sequence[str], delimiter: str) -> int:
    if len(cells) > 1 and any(map(_FILE_NAME.search, cells)):
        return tables.ROW
    return tables.ROW_UNDER_HEADER if len(cells) > 1 and delimiter != " " else tables.NO_ROW


def _split_column(names: Sequence[str], table: Sequence[Mapping[str, str]]) -> str:
    """`split`, or a column of any other name that holds nothing but splits."""
    for name in () if "split" in names else names:
        values = {row.get(name, "").lower() for row in table} - {""}
        if name not in _DETAILS and values and values <= SPLITS.keys():
            return name
    return "split"
