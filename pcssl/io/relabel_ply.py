"""A copy of a PLY file, with new values in some properties of its finite vertices."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pcssl.structures import POINT_LABELS

from .columns import label_field_of, xyz_names

# A name of None stands for the property of labels, whatever it is called.
Columns = Sequence[tuple[str | None, np.ndarray]]


def copy_ply(source: Path, stream: BinaryIO, columns: Columns) -> None:
    with source.open("rb") as file:
        is_text = re.search(rb"format\s+ascii", file.read(1 << 20).partition(b"end_header")[0])
    (_copy_text if is_text else _copy_binary)(source, stream, columns)


def _new_name(name: str | None) -> str:
    return re.sub(r"\W", "_", name or POINT_LABELS, flags=re.ASCII)


def _copy_binary(source: Path, stream: BinaryIO, columns: Columns) -> None:
    from numpy.lib.recfunctions import append_fields
    from plyfile import PlyData, PlyProperty

    data = PlyData.read(source)
    vertex = data["vertex"]
    records: Any = np.array(vertex.data)
    properties = list(vertex.properties)
    finite = np.isfinite([records[axis] for axis in xyz_names(records.dtype.names) or ()]).all(0)
    for name, values in columns:
        if (own := label_field_of(records.dtype.names, name)) is None:
            own = _new_name(name)
            records = append_fields(records, own, np.full(len(records), -1, "i4"), usemask=False)
            properties.append(PlyProperty(own, "i4"))
        elif (values.astype(records.dtype[own]) != values).any():  # its type is too narrow
            kinds = [(n, "i4" if n == own else records.dtype[n]) for n in records.dtype.names]
            records = records.astype(kinds)
            properties = [PlyProperty(own, "i4") if p.name == own else p for p in properties]
        records[own][finite] = values
    vertex.data = records
    vertex.properties = properties
    data.write(stream)


def _copy_text(source: Path, stream: BinaryIO, columns: Columns) -> None:
    """Word by word, since parsing would round the digits to their declared type."""
    lines = [line for line in source.read_text("latin-1").split("\n") if line.strip()]
    header = [line.split() for line in lines[: [e.strip() for e in lines].index("end_header") + 1]]
    first, count, properties, element = len(header), 0, {}, ""
    for number, words in enumerate(header):
        if words[0] == "element":
            element = words[1]
            first += 0 if count or element == "vertex" else int(words[2])
            count = int(words[2]) if element == "vertex" else count
        elif words[0] == "property" and element == "vertex":
            if words[1] == "list":
                raise ValueError("its vertices hold lists")
            properties[words[-1]] = number
    names, added = list(properties), []
    axes, places = [names.index(axis) for axis in xyz_names(names) or ()], []
    for name, values in columns:
        if (own := label_field_of(names, name)) is None:
            names.append(own := _new_name(name))
            added.append(f"property int {own}")
        elif not 0 <= values.min() <= values.max() <= 127:
            lines[properties[own]] = f"property int {own}"
        places.append(names.index(own))
    rows = zip(*(values.tolist() for _, values in columns), strict=True)
    for number in range(first, first + count):
        words = lines[number].split() + ["-1"] * len(added)
        if all(np.isfinite(float(words[axis])) for axis in axes):
            for place, value in zip(places, next(rows), strict=True):
                words[place] = str(value)
        lines[number] = " ".join(words)
    end = max(properties.values()) + 1
    stream.write("\n".join([*lines[:end], *added, *lines[end:], ""]).encode("latin-1"))
