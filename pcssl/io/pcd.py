"""PCL's PCD. pypcd4 refuses its older headers, and rounds the text form to float32."""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcssl.structures import PointCloud

from .columns import as_records, cloud_from_columns, columns_of, record_columns
from .faults import check_bytes, check_claim, reading

_KINDS = {"F": "f", "U": "u", "I": "i"}
_PACKED_COLORS = ("rgb", "rgba")
_LZF_GREATEST_RATIO = 100
_MOST_HEADER_LINES = 1000


def read_pcd(path: Path) -> PointCloud:
    with reading(path, "PCD"), path.open("rb") as stream:
        header = _read_header(stream)
        kind, encoding = _record_type(header), header["DATA"][0].lower()
        width, height = (int(header.get(key, ["1"])[0]) for key in ("WIDTH", "HEIGHT"))
        count = int(header["POINTS"][0]) if "POINTS" in header else width * height
        if not count:
            raise ValueError("it has no points")
        if encoding == "ascii":
            check_claim(path, count, 2)
            columns = _read_text(stream.read(), kind, count)
        elif encoding == "binary":
            check_claim(path, count, kind.itemsize)
            columns = record_columns(np.frombuffer(stream.read(), kind, count))
        elif encoding == "binary_compressed":
            check_claim(path, count, kind.itemsize / _LZF_GREATEST_RATIO)
            check_bytes(path, count * kind.itemsize)
            columns = _read_compressed(stream, kind, count)
        else:
            raise ValueError(f"its DATA is {encoding!r}")
        columns = {name: values for name, values in columns.items() if not name.startswith(" ")}
        for name in columns.keys() & _PACKED_COLORS:
            if columns[name].itemsize == 4 and columns[name].ndim == 1:
                blue, green, red, alpha = columns.pop(name).copy().view(np.uint8).reshape(-1, 4).T
                columns |= {"red": red, "green": green, "blue": blue}
                columns |= {"alpha": alpha} if name == "rgba" else {}
        viewpoint = [float(value) for value in header.get("VIEWPOINT", "0001000")]
        facts = {"width": width, "height": height, "viewpoint": viewpoint}
        return cloud_from_columns(columns, path, header=facts)


def _read_header(stream: BinaryIO) -> dict[str, list[str]]:
    header = {}
    for _ in range(_MOST_HEADER_LINES):
        key, *values = stream.readline(1 << 16).decode("utf-8-sig", "replace").split() or ["#"]
        header[key.upper().replace("COLUMNS", "FIELDS")] = values
        if header.get("DATA") and "FIELDS" in header:
            return header
    raise ValueError("it has no header from FIELDS to DATA")


def _record_type(header: dict[str, list[str]]) -> np.dtype:
    """Padding, which is named `_`, gets a name that starts with a space."""
    names = header["FIELDS"]
    defaults = (("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1"))
    layouts = zip(
        names, *(header.get(key, [usual] * len(names)) for key, usual in defaults), strict=True
    )
    return np.dtype(
        [
            (
                f" {place}" if name == "_" else name,
                f"<{_KINDS[kind]}{size}",
                () if count == "1" else (int(count),),
            )
            for place, (name, kind, size, count) in enumerate(layouts)
        ]
    )


def _read_text(body: bytes, kind: np.dtype, count: int) -> dict[str, np.ndarray]:
    stored = [(name, kind[name]) for name in kind.names or () if not name.startswith(" ")]
    wide = [(name, "f8" if own.base.kind == "f" else own.base, own.shape) for name, own in stored]
    rows = [row for row in body.decode("ascii", "replace").splitlines() if row.strip()]
    if len(rows) != count:
        raise ValueError(f"it has {len(rows)} rows, not the {count} that it announces")
    columns = record_columns(np.loadtxt(rows, wide, comments=None, ndmin=1))
    for name in columns.keys() & _PACKED_COLORS:
        # PCL prints a packed float either as that float or as the integer with the same bits.
        values = columns[name]
        as_integer = (values == values.round()) & (values >= 0) & (values < 2**32)
        columns[name] = np.where(
            as_integer,
            np.where(as_integer, values, 0).astype("<u4"),
            values.astype("<f4").view("<u4"),
        )
    return columns


def _read_compressed(stream: BinaryIO, kind: np.dtype, count: int) -> dict[str, np.ndarray]:
    """The fields lie one after the other, without padding."""
    import lzf

    fields = [(name, kind[name]) for name in kind.names or () if not name.startswith(" ")]
    packed_size, size = struct.unpack("<II", stream.read(8))
    packed = stream.read()[:packed_size]
    if len(packed) < packed_size or size != count * sum(own.itemsize for _, own in fields):
        raise ValueError("its compressed block is not as long as it announces")
    data, columns, offset = lzf.decompress(packed, size), {}, 0
    for name, own in fields:
        columns[name] = np.frombuffer(data, own, count, offset)
        offset += count * own.itemsize
    return columns


def write_pcd(stream: BinaryIO, cloud: PointCloud) -> None:
    columns = columns_of(cloud, normal=("normal_x", "normal_y", "normal_z"))
    # PCL's own point types are float32, so use that wherever it loses nothing.
    if np.array_equal(cloud.points.astype(np.float32), cloud.points):
        columns |= {axis: columns[axis].astype(np.float32) for axis in "xyz"}
    if "color" in cloud.fields and "red" in columns and columns["red"].dtype == np.uint8:
        red, green, blue = (columns.pop(name).astype("<u4") for name in ("red", "green", "blue"))
        columns["rgb"] = (red << 16 | green << 8 | blue).view("<f4")
    lines = {
        "VERSION": [0.7],
        "FIELDS": list(columns),
        "SIZE": [values.itemsize for values in columns.values()],
        "TYPE": [values.dtype.kind.upper() for values in columns.values()],
        "COUNT": [1] * len(columns),
        "WIDTH": [len(cloud)],
        "HEIGHT": [1],
        "VIEWPOINT": cloud.header.get("viewpoint", (0, 0, 0, 1, 0, 0, 0)),
        "POINTS": [len(cloud)],
        "DATA": ["binary"],
    }
    for key, values in lines.items():
        stream.write(f"{key} {' '.join(map(str, values))}\n".encode())
    stream.write(as_records(columns).tobytes())
