"""An edited copy of a LAS or LAZ file.

The header and its records are copied as bytes and patched, since laspy rewrites or drops parts of
them: the extra dimensions' descriptions of no data, old headers, and waveforms.
"""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pcssl.errors import PcsslError
from pcssl.runtime import spill
from pcssl.runtime.progress import logger
from pcssl.structures import INSTANCES

from . import las
from .editing import Edit
from .faults import reading

# The offset and the layout of the header's fields, from the LAS 1.4 specification.
_HEADER_FIELDS = {
    "header_size": (94, "<H"),
    "point_offset": (96, "<I"),
    "record_count": (100, "<I"),
    "point_format": (104, "<B"),
    "point_size": (105, "<H"),
    "legacy_counts": (107, "<6I"),
    "grid": (131, "<6d"),
    "bounds": (179, "<6d"),
    "waveform_offset": (227, "<Q"),  # from version 1.3
    "evlr_offset": (235, "<Q"),  # from version 1.4, like the rest
    "evlr_count": (243, "<I"),
    "counts": (247, "<16Q"),
}
_VLR = struct.Struct("<2s16sHH32s")
_EVLR = struct.Struct("<2s16sHQ32s")
_EXTRA_BYTES, _LASZIP = ("LASF_Spec", 4), ("laszip encoded", 22204)
_DESCRIPTOR = struct.Struct("<2xBB32s156x")  # an extra dimension's type, options and name
_DESCRIPTOR_TYPES = {"i4": 6, "f4": 9}
_HAS_MIN_AND_MAX = 0b110
_COMPRESSED = 0x80


@dataclass(frozen=True)
class _Record:
    """A variable-length record."""

    user_id: str
    record_id: int
    data: bytes
    description: bytes = b""
    reserved: bytes = b""

    @classmethod
    def read(cls, stream: BinaryIO, layout: struct.Struct) -> "_Record":
        reserved, user_id, record_id, size, description = layout.unpack(stream.read(layout.size))
        name = user_id.partition(b"\0")[0].decode("latin-1")
        return cls(name, record_id, stream.read(size), description, reserved)

    def packed(self, layout: struct.Struct) -> bytes:
        start = self.reserved, self.user_id.encode("latin-1"), self.record_id
        return layout.pack(*start, len(self.data), self.description) + self.data


@dataclass
class _Container:
    """Everything in a LAS file except its point records."""

    header: bytearray
    records: list[_Record]
    before_points: bytes
    after_points: bytes  # up to the first extended record
    extended_records: list[_Record]
    waveform_offset: int | None  # from the end of the points

    def get(self, name: str) -> int:
        offset, layout = _HEADER_FIELDS[name]
        return struct.unpack_from(layout, self.header, offset)[0]

    def set(self, name: str, *values: Any) -> None:
        offset, layout = _HEADER_FIELDS[name]
        struct.pack_into(layout, self.header, offset, *values)

    @classmethod
    def read(cls, path: Path, header: Any) -> "_Container":
        with reading(path, "LAS"), path.open("rb") as stream:
            container = cls(bytearray(stream.read(96)), [], b"", b"", [], None)
            container.header += stream.read(container.get("header_size") - 96)
            records = [_Record.read(stream, _VLR) for _ in range(container.get("record_count"))]
            container.records = [r for r in records if not las.describes_storage(r.user_id)]
            container.before_points = stream.read(header.offset_to_point_data - stream.tell())

            size = path.stat().st_size
            first_evlr = header.start_of_first_evlr if header.number_of_evlrs else size
            waveforms = header.start_of_waveform_data_packet_record
            has_waveforms = header.offset_to_point_data < waveforms < size
            end = header.offset_to_point_data + header.point_count * header.point_format.size
            if header.are_points_compressed:
                end = min(first_evlr, waveforms) if has_waveforms else first_evlr
            stream.seek(end)
            container.after_points = stream.read(max(0, first_evlr - end))
            stream.seek(first_evlr)
            records = [_Record.read(stream, _EVLR) for _ in range(header.number_of_evlrs)]
            container.extended_records = [r for r in records if r.user_id != "copc"]
            container.waveform_offset = waveforms - end if has_waveforms else None
            return container

    def write_start(self, stream: BinaryIO) -> None:
        records = b"".join(record.packed(_VLR) for record in self.records) + self.before_points
        self.set("record_count", len(self.records))
        self.set("point_offset", len(self.header) + len(records))
        stream.write(self.header + records)

    def write_end(self, stream: BinaryIO, has_evlrs: bool) -> None:
        """Write what follows the points, and rewrite the header with the final offsets."""
        end = stream.seek(0, 2)
        stream.write(self.after_points)
        if self.waveform_offset is not None:
            self.set("waveform_offset", end + self.waveform_offset)
        if has_evlrs:
            self.set("evlr_offset", stream.tell() if self.extended_records else 0)
            self.set("evlr_count", len(self.extended_records))
            stream.writelines(record.packed(_EVLR) for record in self.extended_records)
        stream.seek(0)
        stream.write(self.header)


def copy_las(source: Path, stream: BinaryIO, edit: Edit, mark: str, compress: bool) -> None:
    """Write an edited copy. All VLRs, and all bytes that the edit does not touch, are kept."""
    import lazrs

    header = las.read_header(source)
    container, point_format = _Container.read(source, header), header.point_format
    edit = replace(edit, label_field=edit.label_field or "classification")
    columns = replace(edit, points=None).new_columns(point_format.dimension_names, las.NORMAL)
    added = _describe_columns(container, point_format, columns)
    scales, offsets = header.scales, header.offsets
    if edit.points is not None:
        scales, offsets = _grid_for(edit.points, header)
        steps = spill.by_chunks(lambda part: np.round((part - offsets) / scales), edit.points)
        columns |= zip("XYZ", steps.T, strict=True)
        container.set("grid", *scales, *offsets)
    if mark:
        container.records.append(_Record(*las.MARK_RECORD, mark.encode()))
    if header.global_encoding.waveform_data_packets_external:
        logger.warning(
            f"Warning: {source} keeps its waveforms in a .wdp file, which is not copied."
        )

    extra_bytes = point_format.num_extra_bytes + added.itemsize
    container.set("point_size", point_format.size + added.itemsize)
    container.set("point_format", point_format.id | (_COMPRESSED if compress else 0))
    if compress:
        laszip = lazrs.LazVlr.new_for_compression(point_format.id, extra_bytes)
        container.records.append(_Record(*_LASZIP, laszip.record_data()))
    container.write_start(stream)
    kind = lazrs.ParLasZipCompressor if las.uses_threads(len(edit.rows)) else lazrs.LasZipCompressor
    compressor = kind(stream, laszip) if compress else None

    returns, ends = np.zeros(16, np.int64), []
    for points, data in _edited_chunks(source, edit.rows, columns, added):
        returns += np.bincount(np.asarray(points["return_number"]), minlength=16)
        ends += [[end(points.array[axis]) for axis in "XYZ"] for end in (np.min, np.max)]
        if compressor is None:
            stream.write(data.data)
        else:
            compressor.compress_many(data)
    if compressor is not None:
        compressor.done()
    if edit.points is not None or len(edit.rows) != header.point_count:
        corners = np.array(ends) * scales + offsets
        container.set("bounds", *np.c_[corners.max(axis=0), corners.min(axis=0)].ravel())
    if len(edit.rows) != header.point_count:
        counts = [len(edit.rows), *returns[1:].tolist()]
        if container.get("legacy_counts"):
            container.set("legacy_counts", *counts[:6])
        if header.version.minor >= 4:
            container.set("counts", *counts)
    container.write_end(stream, has_evlrs=bool(header.number_of_evlrs))


def _describe_columns(
    container: _Container, point_format: Any, columns: Mapping[str, np.ndarray]
) -> np.dtype:
    """Update the record of extra dimensions. Returns the type of the bytes that a point gains."""
    records = container.records
    keys = [(record.user_id, record.record_id) for record in records]
    index = keys.index(_EXTRA_BYTES) if _EXTRA_BYTES in keys else None
    # laspy ignores a record that describes bytes which the points do not have.
    has_descriptors = index is not None and point_format.num_extra_bytes
    descriptors = bytearray(records[index].data if index is not None and has_descriptors else b"")
    described = len(descriptors) // _DESCRIPTOR.size
    extra_dimensions = list(point_format.extra_dimensions)
    added = []
    for name, values in columns.items():
        if name not in point_format.dimension_names:
            added.append((las.checked_name(name), "<f4" if values.dtype.kind == "f" else "<i4"))
            continue
        dimension = point_format.dimension_by_name(name)
        _check_fit(dimension, values)
        if not dimension.is_standard:  # the new values may lie outside its stated range
            number = [extra.name for extra in extra_dimensions].index(name)
            descriptors[number * _DESCRIPTOR.size + 3] &= ~_HAS_MIN_AND_MAX
    if added:
        # Bytes without a description need one, or the new dimensions would be looked for in them.
        for dimension in extra_dimensions[described:]:
            descriptors += _DESCRIPTOR.pack(0, dimension.num_bytes, dimension.name.encode())
        for name, kind in added:
            descriptors += _DESCRIPTOR.pack(_DESCRIPTOR_TYPES[kind[1:]], 0, name.encode())
    if index is not None and descriptors:
        records[index] = replace(records[index], data=bytes(descriptors))
    elif descriptors:
        records.append(_Record(*_EXTRA_BYTES, bytes(descriptors)))
    return np.dtype(added)


def _check_fit(dimension: Any, values: np.ndarray) -> None:
    low, high = dimension.min, dimension.max
    if dimension.scales is not None:
        low, high = (end * dimension.scales[0] + dimension.offsets[0] for end in (low, high))
    holds_fractions = dimension.scales is not None or dimension.dtype in (np.float32, np.float64)
    if dimension.scales is None and holds_fractions:
        values = np.nan_to_num(values)  # floats can hold NaN
    if (
        dimension.num_elements == 1
        and low <= values.min() <= values.max() <= high
        and (holds_fractions or values.dtype.kind != "f")
    ):
        return
    is_label = values.dtype.kind != "f" and dimension.name.lower() != INSTANCES
    raise PcsslError(
        f"Its field {dimension.name!r} holds numbers from {low} to {high}, and cannot take the "
        f"new values, from {values.min():g} to {values.max():g}. "
        + ("Name a new one for them by --field." if is_label else "Rename that field.")
    )


def _grid_for(points: np.ndarray, header: Any) -> tuple[np.ndarray, np.ndarray]:
    """The source's scales and offsets, refined by tens to a hundredth of the point spacing.

    Points that have not moved lie exactly on the finer grid too.
    """
    low, high = spill.bounds(points)
    spacing = np.median(high - low) / np.sqrt(len(points))
    scales, offsets = header.scales.copy(), header.offsets.copy()
    for axis in range(3):
        extent = high[axis] - low[axis]
        while scales[axis] > spacing / 100 > 0 and 10 * extent / scales[axis] < 2**31:
            scales[axis] /= 10
        if np.abs([low[axis], high[axis]] - offsets[axis]).max() / scales[axis] >= 2**31 - 1:
            step, center = header.scales[axis], (low[axis] + high[axis]) / 2
            offsets[axis] += np.round((center - offsets[axis]) / step) * step
    return scales, offsets


def _edited_chunks(
    source: Path, rows: np.ndarray, columns: Mapping[str, np.ndarray], added: np.dtype
) -> Iterator[tuple[Any, np.ndarray]]:
    """Each chunk's points in the source's format, and their bytes with the added dimensions."""
    import laspy

    first = 0
    for chunk in las.read_chunks(source):
        part = slice(*rows.searchsorted([first, first + len(chunk)]))
        stored = chunk.array.view(f"V{chunk.array.itemsize}").take(rows[part] - first)
        points = laspy.PackedPointRecord(stored.view(chunk.array.dtype), chunk.point_format)
        spill.release()
        first += len(chunk)
        if not len(points):
            continue
        records = np.empty(len(points), [("old", f"V{chunk.array.itemsize}"), ("new", added)])
        for name, values in columns.items():
            target = records["new"] if name in (added.names or ()) else points
            target[name] = values[part]
        records["old"] = points.array.view(records.dtype["old"])
        yield points, records.view(np.uint8)
