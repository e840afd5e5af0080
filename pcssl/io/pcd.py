"""PCL's PCD. pypcd4 refuses its older headers, and rounds the text form to float32."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcssl.runtime.progress import logger
from pcssl.structures import PointCloud

from .columns import (
    COLOR,
    as_records,
    cloud_from_columns,
    columns_of,
    fits_float32,
    record_columns,
    row_count,
    xyz_names,
)
from .editing import Edit, StoredColumns, format_numbers
from .faults import check_bytes, check_claim, reading
from .marks import is_mark

_KINDS = {"F": "f", "U": "u", "I": "i"}
_PACKED_COLORS = ("rgb", "rgba")
_NORMAL = ("normal_x", "normal_y", "normal_z")
_NO_VIEWPOINT = "0 0 0 1 0 0 0"
_LZF_GREATEST_RATIO = 100
_MAX_HEADER_LINES = 1000


@dataclass(frozen=True)
class PcdFile:
    """A parsed PCD file. Padding fields, `_` in the file, get names that start with a space."""

    comments: Sequence[str]
    encoding: str
    height: int
    viewpoint: str
    columns: Mapping[str, np.ndarray]
    types: Mapping[str, np.dtype]

    @classmethod
    def read(cls, path: Path, as_cells: bool = False) -> "PcdFile":
        """Parse a file. With `as_cells`, the numbers of an ASCII file stay strings."""
        with path.open("rb") as stream:
            header, comments = _read_header(stream)
            body = stream.read()
        record, encoding = _record_type(header), header["DATA"][0].lower()
        width, height = (int(header.get(key, ["1"])[0]) for key in ("WIDTH", "HEIGHT"))
        count = int(header["POINTS"][0]) if "POINTS" in header else width * height
        if not count:
            raise ValueError("it has no points")
        # Only the plain binary form stores its padding.
        fields = {name: record[name] for name in record.names or () if not name.startswith(" ")}
        if encoding == "ascii":
            check_claim(path, count, 2)
            columns = _parse_text(body, fields, count, as_cells)
        elif encoding == "binary":
            check_claim(path, count, record.itemsize)
            columns = record_columns(np.frombuffer(body, record, count))
        elif encoding == "binary_compressed":
            check_claim(path, count, record.itemsize / _LZF_GREATEST_RATIO)
            check_bytes(path, count * record.itemsize)
            columns = _decompress(body, fields, count)
        else:
            raise ValueError(f"its DATA is {encoding!r}")
        viewpoint = " ".join(header.get("VIEWPOINT", ())) or _NO_VIEWPOINT
        types = {name: record[name].base for name in columns}
        height = height if width * height == count else 1
        return cls(comments, encoding, height, viewpoint, columns, types)

    def write(self, stream: BinaryIO) -> None:
        count, types = row_count(self.columns), [self.types[name] for name in self.columns]
        header: dict[str, Sequence[object]] = {
            "VERSION": ["0.7"],
            "FIELDS": ["_" if name.startswith(" ") else name for name in self.columns],
            "SIZE": [dtype.itemsize for dtype in types],
            "TYPE": [dtype.kind.upper() for dtype in types],
            "COUNT": [values.size // count for values in self.columns.values()],
            "WIDTH": [count // self.height],
            "HEIGHT": [self.height],
            "VIEWPOINT": [self.viewpoint],
            "POINTS": [count],
            "DATA": [self.encoding],
        }
        lines = [f"{key} {' '.join(map(str, values))}" for key, values in header.items()]
        stream.write("\n".join([*self.comments, *lines, ""]).encode(errors="surrogateescape"))
        if self.encoding == "ascii":
            rows = np.column_stack(list(self.columns.values())).tolist()
            stream.writelines(f"{' '.join(row)}\n".encode("latin-1") for row in rows)
        elif self.encoding == "binary":
            stream.write(as_records(self.columns).tobytes())
        else:
            stream.write(_compress(self.columns))


def read_pcd(path: Path) -> PointCloud:
    with reading(path, "PCD"):
        pcd = PcdFile.read(path)
        columns = {name: values for name, values in pcd.columns.items() if not name.startswith(" ")}
        for name in [name for name in columns if name.lower() in _PACKED_COLORS]:
            if columns[name].itemsize == 4 and columns[name].ndim == 1:
                blue, green, red, alpha = columns.pop(name).copy().view(np.uint8).reshape(-1, 4).T
                columns |= zip(COLOR, (red, green, blue), strict=True)
                if name.lower() == "rgba":
                    columns["alpha"] = alpha
        header = {
            "width": row_count(columns) // pcd.height,
            "height": pcd.height,
            "viewpoint": [float(value) for value in pcd.viewpoint.split()],
        }
        return cloud_from_columns(columns, path, header=header)


def write_pcd(stream: BinaryIO, cloud: PointCloud) -> None:
    """In PCL's own point types: float32, and 8-bit colours packed into `rgb`."""
    columns = columns_of(cloud, normal=_NORMAL, byte_colors=True)
    narrowed = [name for name in _NORMAL if name in columns]
    if fits_float32(cloud.points):
        narrowed += "xyz"
    else:
        _warn_of_doubles()
    columns |= {name: columns[name].astype(np.float32) for name in narrowed}
    if "color" in cloud.fields and COLOR[0] in columns:
        red, green, blue = (columns.pop(name).astype("<u4") for name in COLOR)
        columns["rgb"] = (red << 16 | green << 8 | blue).view("<f4")
    viewpoint = " ".join(map(str, cloud.header.get("viewpoint", ()))) or _NO_VIEWPOINT
    comments = [f"# {cloud.header['mark']}"] if cloud.header.get("mark") else []
    types = {name: values.dtype for name, values in columns.items()}
    PcdFile(comments, "binary", 1, viewpoint, columns, types).write(stream)


def copy_pcd(source: Path, stream: BinaryIO, edit: Edit, mark: str) -> None:
    """Write an edited copy. In an organised cloud, a removed point becomes NaN."""
    with reading(source, "PCD"):
        pcd = PcdFile.read(source, as_cells=True)
    axes = xyz_names(pcd.columns) or ()
    blanks_rows = edit.other_rows == "remove" and pcd.height > 1
    blanks_rows &= all(pcd.types[name].kind == "f" for name in axes)
    if blanks_rows:
        edit = replace(edit, other_rows="keep")
    to_cells = format_numbers if pcd.encoding == "ascii" else None
    columns, types, _ = edit.apply(
        StoredColumns(dict(pcd.columns), dict(pcd.types), to_cells), _NORMAL
    )
    for name in axes if blanks_rows else ():
        blanked = np.full_like(columns[name], "nan" if to_cells else np.nan)
        blanked[edit.rows] = columns[name][edit.rows]
        columns[name] = blanked
    if any(types[name].itemsize > pcd.types[name].itemsize for name in axes):
        _warn_of_doubles()
    comments = [line for line in pcd.comments if not is_mark(line)]
    if mark:
        comments.append(f"# {mark}")
    height = pcd.height if edit.other_rows == "keep" else 1
    PcdFile(comments, pcd.encoding, height, pcd.viewpoint, columns, types).write(stream)


def _warn_of_doubles() -> None:
    logger.warning(
        "Warning: the PCD gets double coordinates, since float32 would lose precision this far "
        "from the origin. PCL and Open3D read only float32 from PCD; for them, write PLY."
    )


def _read_header(stream: BinaryIO) -> tuple[dict[str, list[str]], list[str]]:
    """The values after each keyword, and the comments."""
    header, comments = {}, []
    for _ in range(_MAX_HEADER_LINES):
        line = stream.readline(1 << 16).decode("utf-8-sig", "surrogateescape").strip()
        if line.startswith("#"):
            comments.append(line)
        elif line:
            key, *values = line.split()
            header[key.upper().replace("COLUMNS", "FIELDS")] = values
        if header.get("DATA") and "FIELDS" in header:
            return header, comments
    raise ValueError("it has no header from FIELDS to DATA")


def _record_type(header: dict[str, list[str]]) -> np.dtype:
    names = header["FIELDS"]
    defaults = (("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1"))
    layouts = [header.get(key, [default] * len(names)) for key, default in defaults]
    if any(len(layout) != len(names) for layout in layouts):
        raise ValueError("its FIELDS, TYPE, SIZE and COUNT differ in length")
    fields = []
    for index, (name, kind, size, count) in enumerate(zip(names, *layouts, strict=True)):
        shape = () if count == "1" else (int(count),)
        fields.append(
            (f" {index}" if name == "_" else name, f"<{_KINDS[kind.upper()]}{size}", shape)
        )
    return np.dtype(fields)


def _parse_text(
    body: bytes, fields: Mapping[str, np.dtype], count: int, as_cells: bool
) -> dict[str, np.ndarray]:
    rows = [row for row in body.decode("latin-1").splitlines() if row.strip()]
    if len(rows) != count:
        raise ValueError(f"it has {len(rows)} rows, not the {count} that it announces")
    packed = [name for name in fields if name.lower() in _PACKED_COLORS and not fields[name].shape]

    def parsed_type(name: str) -> type | np.dtype:
        if as_cells or name in packed:
            return object
        return np.float64 if fields[name].base.kind == "f" else fields[name].base

    record = [(name, parsed_type(name), field.shape) for name, field in fields.items()]
    columns = record_columns(np.loadtxt(rows, record, comments=None, ndmin=1))
    for name in () if as_cells else packed:
        columns[name] = _color_bits(columns[name], fields[name].kind == "f")
    return columns


def _color_bits(cells: np.ndarray, may_be_float: bool) -> np.ndarray:
    """PCL prints a packed float either as that float or as the integer with the same bits."""
    values = cells.astype(np.float64)
    is_integer = np.isfinite(values)
    if may_be_float:
        is_integer = np.array([cell.lstrip("-").isdecimal() for cell in cells])
    integers = np.where(is_integer, values, 0).astype(np.int64).astype("<u4")
    return np.where(is_integer, integers, values.astype("<f4").view("<u4"))


def _decompress(body: bytes, fields: Mapping[str, np.dtype], count: int) -> dict[str, np.ndarray]:
    """Decompress `binary_compressed` data, which is stored field by field."""
    import lzf

    packed_size, size = struct.unpack_from("<II", body)
    packed = body[8 : 8 + packed_size]
    if len(packed) < packed_size or size != count * sum(f.itemsize for f in fields.values()):
        raise ValueError("its compressed block is not as long as it announces")
    data, columns, offset = lzf.decompress(packed, size), {}, 0
    for name, field in fields.items():
        columns[name] = np.frombuffer(data, field, count, offset)
        offset += count * field.itemsize
    return columns


def _compress(columns: Mapping[str, np.ndarray]) -> bytes:
    import lzf

    data = b"".join(values.tobytes() for values in columns.values())
    packed = lzf.compress(data, len(data) + len(data) // 16 + 64)  # room for noise, which grows
    return struct.pack("<II", len(packed), len(data)) + packed
