"""The PLY container: its header and its elements, in text and in either byte order."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .faults import check_claim

# The code of each type in NumPy and struct. A type's first name is the one that is written.
_CODES = {
    **dict(char="b", uchar="B", short="h", ushort="H", int="i", uint="I", float="f", double="d"),
    **dict(int8="b", uint8="B", int16="h", uint16="H", int32="i", uint32="I"),
    **dict(float32="f", float64="d", int64="q", uint64="Q"),
}
_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_END_OF_HEADER = re.compile(rb"(?<=[\r\n])[ \t]*end_header[ \t]*(\r\n|\r|\n|\Z)")
_LONGEST_HEADER = 1 << 20

# Reads the next values of a row, given their type's code and their number.
Take = Callable[[str, int], Sequence[Any]]


class Property(NamedTuple):
    type: str
    length_type: str | None = None  # of a list

    @classmethod
    def of(cls, dtype: np.dtype) -> "Property":
        matches = (
            name for name, code in _CODES.items() if np.dtype(code) == dtype.newbyteorder("=")
        )
        return cls(next(matches))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(_CODES[self.type])


@dataclass
class Element:
    """A list property is `[count, length]` if its lengths agree, and else an array of sequences."""

    name: str
    count: int
    properties: dict[str, Property] = field(default_factory=dict)
    columns: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class PlyFile:
    format: str
    notes: list[str]  # the header's comment and obj_info lines
    elements: dict[str, Element]

    @property
    def is_text(self) -> bool:
        return self.format == "ascii"

    @classmethod
    def read(cls, path: Path, as_cells: bool = False) -> "PlyFile":
        """Parse a file. ASCII numbers become float64, or with `as_cells` stay strings."""
        data = path.read_bytes()
        end = _END_OF_HEADER.search(data, 0, _LONGEST_HEADER)
        if end is None or not data.removeprefix(b"\xef\xbb\xbf").startswith(b"ply"):
            raise ValueError("it has no header from ply to end_header")
        ply, start = _parse_header(data[: end.start()]), end.end()
        for element in ply.elements.values():
            check_claim(path, element.count, 1)
        elements = [element for element in ply.elements.values() if element.properties]
        if ply.is_text:
            rows = (row for row in data[start:].decode("latin-1").splitlines() if row.strip())
            for element in elements:
                _parse_text(element, list(islice(rows, element.count)), as_cells)
        else:
            for element in elements:
                start = _parse_binary(element, data, start, _BYTE_ORDERS[ply.format])
        return ply

    def write(self, stream: BinaryIO) -> None:
        """The columns of a text file must hold strings."""
        lines = ["ply", f"format {self.format} 1.0", *self.notes]
        for element in self.elements.values():
            lines.append(f"element {element.name} {element.count}")
            for name, (kind, length_kind) in element.properties.items():
                declared = f"list {length_kind} {kind}" if length_kind else kind
                lines.append(f"property {declared} {name}")
        stream.write("\n".join([*lines, "end_header", ""]).encode(errors="surrogateescape"))
        for element in self.elements.values():
            if element.count and element.properties and self.is_text:
                stream.writelines(_text_rows(element))
            elif element.count and element.properties:
                stream.writelines(_binary_rows(element, _BYTE_ORDERS[self.format]))


def _parse_header(header: bytes) -> PlyFile:
    ply = PlyFile("", [], {})
    for raw in header.splitlines()[1:]:
        line = raw.decode(errors="surrogateescape").strip()
        match line.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                ply.format = name
            case ["element", name, count] if name not in ply.elements:
                ply.elements[name] = Element(name, int(count))
            case ["property", "list", length, kind, *name] if {length, kind} <= _CODES.keys():
                _add_property(ply, " ".join(name), Property(kind, length))
            case ["property", kind, *name] if kind in _CODES:
                _add_property(ply, " ".join(name), Property(kind))
            case ["format" | "element" | "property", *_]:
                raise ValueError(f"its header has the line {line[:60]!r}")
            case ["comment" | "obj_info", *_]:
                ply.notes.append(line)
            case [_, *_]:  # some programs leave out the keyword
                ply.notes.append(f"comment {line}")
    if not ply.format:
        raise ValueError("its header names no format")
    return ply


def _add_property(ply: PlyFile, name: str, declared: Property) -> None:
    element = next(reversed(ply.elements.values()), None)
    if element is None or not name or name in element.properties:
        raise ValueError(f"its property {name!r} is repeated or out of place")
    element.properties[name] = declared


def _parse_rows(element: Element, rows: Iterable[Take]) -> dict[str, list[Any]]:
    """Parse row by row. Only lists of varying length need this slow path."""
    columns: dict[str, list[Any]] = {name: [] for name in element.properties}
    layout = [
        (columns[name], _CODES[kind], _CODES[length_kind] if length_kind else None)
        for name, (kind, length_kind) in element.properties.items()
    ]
    for take in rows:
        for column, code, length_code in layout:
            if length_code is None:
                column.append(take(code, 1)[0])
            else:
                column.append(take(code, int(take(length_code, 1)[0])))
    return columns


def _list_lengths(element: Element, first_row: Take) -> dict[str, int]:
    row = _parse_rows(element, [first_row] if element.count else [])
    return {
        name: len(row[name][0]) if element.count else 0
        for name, declared in element.properties.items()
        if declared.length_type
    }


def _store_rows(element: Element, rows: Iterable[Take], dtype: type | None = None) -> None:
    for name, values in _parse_rows(element, rows).items():
        declared = element.properties[name]
        kind = object if declared.length_type else dtype or declared.dtype
        element.columns[name] = np.fromiter(values, kind, len(values))


def _record_type(element: Element, lengths: dict[str, int], order: str) -> np.dtype:
    """A list's length is the field whose name starts with a space."""
    fields: list[tuple[Any, ...]] = []
    for name, (kind, length_kind) in element.properties.items():
        if length_kind:
            fields.append((f" {name}", order + _CODES[length_kind]))
        fields.append((name, order + _CODES[kind], (lengths[name],) if length_kind else ()))
    return np.dtype(fields)


def _parse_binary(element: Element, data: bytes, start: int, order: str) -> int:
    """Returns the offset at which the element ends."""
    offset = start

    def take(code: str, count: int) -> Sequence[Any]:
        nonlocal offset
        first, offset = offset, offset + count * struct.calcsize(order + code)
        if offset > len(data):
            raise ValueError(f"it ends within its element {element.name!r}")
        return struct.unpack_from(f"{order}{count}{code}", data, first)

    lengths = _list_lengths(element, take)
    record = _record_type(element, lengths, order)
    if (end := start + element.count * record.itemsize) <= len(data):
        records = np.frombuffer(data, record, element.count, start)
        if all((records[f" {name}"] == length).all() for name, length in lengths.items()):
            element.columns = {name: records[name] for name in element.properties}
            return end
    if not lengths:
        raise ValueError(f"it ends within its element {element.name!r}")
    offset = start
    _store_rows(element, repeat(take, element.count))
    return offset


def _parse_text(element: Element, rows: Sequence[str], as_cells: bool) -> None:
    if len(rows) < element.count:
        raise ValueError(f"it ends after {len(rows)} of {element.count} rows of {element.name!r}")

    def taker(row: str) -> Take:
        cells = iter(row.split())

        def take(code: str, count: int) -> Sequence[Any]:
            if len(values := tuple(islice(cells, count))) < count:
                raise ValueError(f"its row {row.strip()[:60]!r} has too few values")
            return values if as_cells else tuple(map(float, values))

        return take

    dtype = object if as_cells else np.float64
    lengths = _list_lengths(element, taker(rows[0] if rows else ""))
    try:
        table = np.loadtxt(rows, dtype, comments=None, ndmin=2) if rows else None
    except ValueError:  # rows of different lengths, or a fault that is named below
        table = None
    if table is not None and (columns := _split_table(element, table, lengths)):
        element.columns = columns
    else:
        _store_rows(element, map(taker, rows), dtype)


def _split_table(
    element: Element, table: np.ndarray, lengths: dict[str, int]
) -> dict[str, np.ndarray] | None:
    """Each property's columns, unless a list differs in length from row to row."""
    columns, index = {}, 0
    for name in element.properties:
        if name not in lengths:
            columns[name] = table[:, index]
        elif (table[:, index] == table[0, index]).all():
            columns[name] = table[:, index + 1 : index + 1 + lengths[name]]
        else:
            return None
        index += 1 + lengths.get(name, 0)
    return columns


def _text_rows(element: Element) -> Iterator[bytes]:
    columns = [
        (" ".join([str(len(cells)), *cells]) for cells in element.columns[name].tolist())
        if declared.length_type
        else element.columns[name].tolist()
        for name, declared in element.properties.items()
    ]
    return (f"{' '.join(row)}\n".encode("latin-1") for row in zip(*columns, strict=True))


def _binary_rows(element: Element, order: str) -> Iterator[bytes]:
    columns = element.columns
    if all(values.dtype != object for values in columns.values()):
        lengths = {name: values.shape[1] for name, values in columns.items() if values.ndim == 2}
        records = np.empty(element.count, _record_type(element, lengths, order))
        for name in records.dtype.names or ():
            records[name] = lengths[name[1:]] if name.startswith(" ") else columns[name]
        yield records.tobytes()
        return
    for row in zip(*(columns[name].tolist() for name in element.properties), strict=True):
        for value, (kind, length_kind) in zip(row, element.properties.values(), strict=True):
            if length_kind:
                layout = f"{order}{_CODES[length_kind]}{len(value)}{_CODES[kind]}"
                yield struct.pack(layout, len(value), *value)
            else:
                yield struct.pack(order + _CODES[kind], value)
