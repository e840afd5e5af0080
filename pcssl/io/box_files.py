"""A user's boxes for one scan, as a table or as JSON."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from pcssl.errors import PcsslError

from . import tables
from .box_tools import tool_boxes
from .boxes import check_box
from .columns import plain_name
from .faults import reading
from .label_csv import as_whole, is_no_label

VALUES = ("x", "y", "z", "length", "width", "height", "yaw")
NAMED = re.compile(r"\.boxes\.(csv|txt|json)$", re.IGNORECASE)
# Column names as `plain_name` normalises them, in order of preference.
_SPELLINGS = {
    "label": "label class classname category categoryname",
    **{axis: f"{axis} c{axis} center{axis} centre{axis}" for axis in "xyz"},
    **{side: f"{side} {side[0]}" for side in VALUES[3:6]},
    "yaw": "yaw heading rotation angle yawrad yawdeg yawdegrees",
    # Sizes along the axes before rotation. Only the rotation about the up axis is the yaw.
    **{f"along {axis}": f"d{axis} size{axis}" for axis in "xyz"},
    **{f"about {axis}": f"rotation{axis} r{axis}" for axis in "xyz"},
    **{name: name for name in ("name", "type", "roll", "pitch", "file")},
}
_SIDES, _ALONG = {*VALUES[3:6]}, {f"along {axis}" for axis in "xyz"}
_HARMLESS = {"id", "index", "score"}
_MAX_TILT = math.radians(5)
_MAX_BYTES = 64 << 20
_MAX_RADIANS = 2 * math.pi + 0.01
_HEADER = f"Start it with the header label,{','.join(VALUES)}."


class BoxRow(NamedTuple):
    where: str  # the file and its line, for messages
    label: str
    values: tuple[float, ...]  # as `VALUES`, in the scan's coordinates


def box_columns(path: Path) -> set[str]:
    """The table's known columns if its header is clearly one of boxes, and else an empty set."""
    header = tables.sniff(tables.read_head(path), _is_header, _row_fit).header
    keys = set(_known_columns(header.names)) if header else set()
    is_boxes = keys & {"label", "name", "type"} and (keys >= _SIDES or "yaw" in keys)
    return keys if is_boxes else set()


def read_box_file(path: Path, up_axis: str = "z") -> list[BoxRow]:
    """An empty file says that the scan has no objects."""
    with reading(path, "boxes in UTF-8", "Mend it, or save it as UTF-8."):
        if path.stat().st_size > _MAX_BYTES:
            raise PcsslError(f"{path} is over {_MAX_BYTES >> 20} MiB. Cut the scan into tiles.")
        if "\0" in (text := path.read_text("utf-8-sig")):
            raise ValueError("it is binary or UTF-16")
        is_json = path.suffix.lower() == ".json" and text.strip()
        records = list(_json_records(text, path) if is_json else _table_records(text, path))
    parsed = [_parse_box(where, names, cells, up_axis) for where, names, cells in records]
    if len(files := {file for _, file in parsed}) > 1:
        raise PcsslError(
            f"{path} has the boxes of {len(files)} scans. Give each a file of its own."
        )
    if parsed and (last := parsed[-1][0]).label.lower() in tables.SUMMARIES:
        raise PcsslError(f"{last.where} sums up the others. Remove it.")
    return [row for row, _ in parsed]


Record = tuple[str, Sequence[str], Sequence[Any]]


def _json_records(text: str, path: Path) -> Iterator[Record]:
    """A list of objects, perhaps under one key, or a labelling tool's own layout."""
    boxes = json.loads(text)
    if (converted := tool_boxes(boxes, path)) is not None:
        boxes = converted
    elif isinstance(boxes, Mapping) and len(boxes) == 1:
        (boxes,) = boxes.values()
    if not isinstance(boxes, list) or not all(isinstance(box, Mapping) for box in boxes):
        raise PcsslError(
            f"{path} is no list of one scan's boxes. Give each the keys label, {', '.join(VALUES)}."
        )
    for number, box in enumerate(boxes, 1):
        yield f"Box {number} of {path}", list(box), list(box.values())


def _table_records(text: str, path: Path) -> Iterator[Record]:
    """Parse a table. It may consist of concatenated files, each with its own header."""
    numbered, marks = list(tables.numbered_lines(text.split("\n"))), set[str]()
    _, header, _, delimiter = tables.sniff(numbered, _is_header, _row_fit)
    names, start = (header.names, header.line.number) if header else ([], 0)
    for line in numbered:
        where = f"Line {line.number} of {path}"
        if later := tables.find_header(line, _is_header):
            if line.number > start:
                _, delimiter, names = later
            continue
        cells = tables.split_cells(line.text, delimiter)
        numbers = tables.number_cells(cells)
        if line.number < start or line.is_comment:
            if len(numbers) < len(VALUES) - 1:
                continue
            raise PcsslError(f"{where} may be a box or a comment. Remove it, or make it a row.")
        columns = names or _default_columns(cells, where)
        if len(cells) > len(columns):
            if "yaw" in _resolve_columns(where, columns, "z") or len(cells) > len(columns) + 1:
                raise PcsslError(
                    f"{where} has {len(cells)} values, for {len(columns)} columns. Mend it."
                )
            columns = [*columns, ""]
        marks |= {mark for mark in ".," if any(mark in cell for cell in numbers)}
        if len(marks) > 1:
            raise PcsslError(
                f"Up to line {line.number}, {path} has both decimal marks. Keep to one."
            )
        yield where, columns, [*cells, *[""] * len(columns)][: len(columns)]


def _is_header(names: Sequence[str]) -> bool:
    if not any("z" in name.lower() for name in names):  # a quick exit for most data rows
        return False
    keys = _known_columns(names).keys()
    return keys >= {*"xyz"} and (keys >= _SIDES or keys >= _ALONG)


def _row_fit(cells: Sequence[str], delimiter: str) -> int:
    count = len(tables.number_cells(cells))
    return tables.ROW if count >= len(VALUES) - 1 else min(count, tables.ROW_UNDER_HEADER)


def _default_columns(cells: Sequence[str], where: str) -> Sequence[str]:
    """The column names of a row without a header. The label is its one non-numeric cell."""
    words = [place for place, cell in enumerate(cells) if _number(cell) is None]
    if len(cells) != 1 + len(VALUES) or words not in ([0], [len(VALUES)]):
        raise PcsslError(f"{where} is not a class's name with seven numbers. {_HEADER}")
    return [*VALUES, "label"] if words[0] else ["label", *VALUES]


def _known_columns(names: Sequence[str]) -> dict[str, int]:
    plain = list(map(plain_name, names))
    return {
        key: plain.index(name)
        for key, spellings in _SPELLINGS.items()
        for name in reversed(spellings.split())
        if name in plain
    }


def _number(cell: Any) -> float | None:
    return tables.parse_number(str(cell).strip())


def _resolve_columns(where: str, names: Sequence[str], up_axis: str) -> dict[str, int]:
    """Map each known key to its column, resolving synonyms of the label, the sizes and the yaw."""
    places, plain = _known_columns(names), list(map(plain_name, names))
    if repeated := [names[place] for place in places.values() if plain.count(plain[place]) > 1]:
        raise PcsslError(f"{where} has two columns {repeated[0]!r}. Keep one.")
    if places.keys() >= _ALONG:
        if places.keys() >= _SIDES:
            raise PcsslError(f"{where} has two sets of sizes. Keep length, width and height.")
        axes = "xyz" if up_axis == "z" else "xzy"
        places |= zip(VALUES[3:6], [places[f"along {axis}"] for axis in axes], strict=True)
    if "label" not in places and places.keys() >= {"name", "type"}:
        raise PcsslError(f"{where} has a name and a type. Call the one with the class label.")
    for key, other in (("label", "name"), ("label", "type"), ("yaw", f"about {up_axis}")):
        if other in places:
            places.setdefault(key, places.pop(other))
    return places


def _parse_box(
    where: str, names: Sequence[str], cells: Sequence[Any], up_axis: str
) -> tuple[BoxRow, str]:
    """The box, and the scan that it names, if any."""
    places = _resolve_columns(where, names, up_axis)

    def number(key: str) -> float:
        cell = cells[places[key]] if key in places else ""
        if (value := _number(cell)) is None:
            raise PcsslError(f"{where} has {str(cell)[:40]!r} as {key}. Make it a number.")
        return math.radians(value) if re.search("deg|°", names[places[key]].lower()) else value

    for place, (name, cell) in enumerate(zip(names, cells, strict=True)):
        is_known = place in places.values() or plain_name(name) in _HARMLESS or not (place or name)
        if "yaw" not in places and not is_known and _number(cell) is not None:
            raise PcsslError(
                f"{where} has no yaw, unless that is {name or 'its unnamed column'!r}. Call it "
                "yaw, or add a yaw of 0."
            )
    for key in (key for key in places if key in ("roll", "pitch") or key.startswith("about")):
        if abs((number(key) + math.pi) % (2 * math.pi) - math.pi) > _MAX_TILT:
            raise PcsslError(
                f"{where} is tilted by its {names[places[key]]}, and boxes can only turn about "
                f"{up_axis}. Check --up-axis, or remove that column."
            )
    raw_label, file = (cells[places[key]] if key in places else None for key in ("label", "file"))
    label = "" if raw_label is None else tables.unescape_formula(str(raw_label).strip())
    if not label or is_no_label(label):
        raise PcsslError(f"{where} has no label. Name the box's class.")
    values = (*map(number, VALUES[:6]), number("yaw") if "yaw" in places else 0.0)
    check_box(values, where)
    if abs(values[6]) > _MAX_RADIANS:
        raise PcsslError(
            f"{where} has the yaw {values[6]:g}, which is no angle in radians. If it is in "
            "degrees, call the column yaw_degrees."
        )
    return BoxRow(where, as_whole(normalize("NFC", label)), values), str(file)
