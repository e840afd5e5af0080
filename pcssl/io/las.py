"""Reading LAS and LAZ, and writing a cloud as a new file of them."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pcssl.errors import PcsslError
from pcssl.runtime import spill
from pcssl.runtime.workers import may_start_threads
from pcssl.structures import PointCloud

from .columns import COLOR, EXACT, cloud_from_columns, columns_of, plain_name, unit_colors
from .faults import MAX_LAS_POINTS, check_claim, reading

SUFFIXES = (".las", ".laz")
NORMAL = ("NormalX", "NormalY", "NormalZ")  # as PDAL names them
MARK_RECORD = ("pcssl", 1)
_POINTS_AT_ONCE, _POINTS_FOR_THREADS = 1_000_000, 100_000
_BYTES_TO_READ = 60  # for each point
_SMALLEST_VLR = 54
_LONGEST_NAME = 32
_KEPT_IN_HEADER = ("global_encoding", "uuid", "file_source_id", "creation_date")
# Other programs' names for standard dimensions, as `plain_name` gives them.
_SYNONYMS = {"class": "classification", "scandirection": "scandirectionflag"}


def read_las(path: Path) -> PointCloud:
    with _opened(path) as reader:
        header, columns, first = reader.header, dict[str, np.ndarray](), 0
        require_room(path, header, _BYTES_TO_READ)
        names = [
            name.lower() if name in ("X", "Y", "Z") else name
            for name in header.point_format.dimension_names
        ]
        for chunk in reader.chunk_iterator(_POINTS_AT_ONCE):
            for name in names:
                values = np.asarray(chunk[name])
                if not first:
                    shape = header.point_count, *values.shape[1:]
                    columns[name] = spill.allocate(shape, values.dtype)
                columns[name][first : first + len(chunk)] = values
            first += len(chunk)
            spill.release()
        if first != header.point_count:
            raise ValueError("it ends before its last point")
        for name in header.point_format.standard_dimension_names:
            # The standard dimension is 0 where it cannot hold the value, and may have been edited.
            if EXACT + name in columns:
                exact = columns.pop(EXACT + name)
                is_stand_in = (columns[name] == 0) | (name == "intensity")
                columns[name] = np.where(is_stand_in, exact, columns[name])
        is_8_bit = all(name in columns and columns[name].max() <= 255 for name in COLOR)
        return cloud_from_columns(columns, path, header={"las": header, "las_8_bit": is_8_bit})


def require_room(path: Path, header: Any, bytes_per_point: int) -> None:
    """Refuse a file whose temporary arrays would fill the disk, beside its own records."""
    if (count := header.point_count) > spill.MOST_ROWS:
        size = count * (bytes_per_point + header.point_format.size)
        spill.require_room(size, f"{path}, with {count:,} points,")


def read_header(path: Path) -> Any:
    """laspy's header, once its claims have been checked against the file's size."""
    with _opened(path) as reader:
        return reader.header


def read_chunks(path: Path) -> Iterator[Any]:
    """laspy's point records, a million at a time."""
    with _opened(path) as reader:
        yield from reader.chunk_iterator(_POINTS_AT_ONCE)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import laspy

    with reading(path, "LAS"), path.open("rb") as stream:
        start = stream.read(247)
        if start[:4] != b"LASF":
            raise ValueError("it does not start with LASF")
        # laspy would read as many records as the header names, past the file's end too.
        check_claim(path, struct.unpack_from("<I", start, 100)[0], _SMALLEST_VLR)
        if start[25] >= 4:
            check_claim(path, struct.unpack_from("<I", start, 243)[0], _SMALLEST_VLR)
        stream.seek(0)
        reader = laspy.LasReader(stream, laz_backend=laspy.LazBackend.Lazrs)
        header = reader.header
        size = 0 if header.are_points_compressed else header.point_format.size
        check_claim(path, header.point_count, size, MAX_LAS_POINTS)
        if not header.point_count:
            raise ValueError("it has no points")
        if header.offset_to_point_data + header.point_count * size > path.stat().st_size:
            raise ValueError("it ends before its last point")
        for record in header.vlrs.get("LasZipVlr"):
            # Early LASzip wrote one stream without chunks, which lazrs reads only as one chunk.
            if record.record_data[:2] == b"\1\0":
                settings, chunk_size = record.record_data, struct.pack("<I", 2**32 - 2)
                record.record_data = settings[:12] + chunk_size + settings[16:]
            elif uses_threads(header.point_count):
                reader.laz_backend = laspy.LazBackend.LazrsParallel, laspy.LazBackend.Lazrs
        yield reader


def uses_threads(count: int) -> bool:
    """Whether to compress or decompress so many points on all cores."""
    return count > _POINTS_FOR_THREADS and may_start_threads()


def write_las(stream: BinaryIO, cloud: PointCloud, compress: bool = False) -> None:
    import laspy

    columns = columns_of(cloud, normal=NORMAL)
    if "color" in cloud.fields and COLOR[0] in columns:
        colors = np.round(np.asarray(unit_colors(cloud.fields["color"])) * 65535).astype(np.uint16)
        # 16-bit values that all fit into 8 bits would be read as 8-bit ones. Those stay so.
        if 0 < colors.max() <= 255 or cloud.header.get("las_8_bit"):
            colors = np.stack([columns[name] for name in COLOR], axis=1)
        columns |= zip(COLOR, colors.T, strict=True)
    header = _header_for(cloud, has_color=COLOR[0] in columns)
    stored = _dimensions(header, {name: columns[name] for name in list(columns)[3:]})
    # LAS counts returns from 1, and programs that filter by return drop points with 0.
    stored.setdefault("return_number", np.ones(len(cloud), np.uint8))
    stored.setdefault("number_of_returns", np.maximum(stored["return_number"], 1))
    data = laspy.LasData(header)
    data.x, data.y, data.z = cloud.points.T
    for name, values in stored.items():
        data[name] = values
    evlrs = _kept_records(getattr(cloud.header.get("las"), "evlrs", None))
    data.evlrs = laspy.vlrs.vlrlist.VLRList(evlrs)
    data.write(stream, do_compress=compress, laz_backend=laspy.LazBackend.Lazrs)


def _dimensions(header: Any, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each column under its standard dimension, or under an extra one that the header gains."""
    import laspy

    stored, extra = {}, dict(columns)
    for dimension in list(header.point_format.standard_dimensions)[3:]:
        if (name := _column_for(dimension.name, extra)) is None:
            continue
        values = extra.pop(name)
        fits = np.ones(len(values), bool)
        if dimension.dtype not in (np.float32, np.float64):
            fits = (
                (values == values.round()) & (dimension.min <= values) & (values <= dimension.max)
            )
        stored[dimension.name] = np.where(fits, values, 0).astype(dimension.dtype or np.uint8)
        if not fits.all():
            extra[EXACT + dimension.name] = values
            if dimension.name == "intensity":  # which viewers still need to show
                stored["intensity"] = _stretched(values)
    for name, values in extra.items():
        header.add_extra_dim(laspy.ExtraBytesParams(checked_name(name), values.dtype))
    return stored | extra


def _stretched(values: np.ndarray) -> np.ndarray:
    """Scale to uint16, from the range 0 to 1, widened to the values' own range if need be."""
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    low, high = min(values.min(), 0), max(values.max(), 1)
    return np.round((values - low) / (high - low) * 65535).astype(np.uint16)


def _column_for(dimension: str, columns: Mapping[str, np.ndarray]) -> str | None:
    """The column that other programs' spellings give to a standard dimension."""
    if dimension in columns:
        return dimension
    spellings = {plain_name(name).removeprefix("scalar"): name for name in columns}
    spellings = {_SYNONYMS.get(plain, plain): name for plain, name in spellings.items()} | spellings
    return spellings.get(plain_name(dimension))


def checked_name(name: str) -> str:
    if len(name) > _LONGEST_NAME:
        raise PcsslError(f"LAS allows {_LONGEST_NAME} letters for a field, and {name!r} has more.")
    return name


def _header_for(cloud: PointCloud, has_color: bool) -> Any:
    """A LAS header with the source's point format, scales and CRS, where they still fit."""
    import laspy

    source = cloud.header.get("las")
    header = laspy.LasHeader(version="1.4", point_format=7 if has_color else 6)
    header.global_encoding.wkt = True  # which formats 6 to 10 require, even with no system
    header.offsets = np.round((cloud.points.min(axis=0) + cloud.points.max(axis=0)) / 2)
    reach = np.abs(cloud.points - header.offsets).max()
    header.scales = np.full(3, 10 ** np.ceil(np.log10(max(reach, 1.0) / 2e9)))
    if source is not None:
        point_format = _format_like(source.point_format, has_color)
        version = max(str(source.version), "1.2")
        header.set_version_and_point_format(laspy.header.Version.from_str(version), point_format)
        for name in _KEPT_IN_HEADER:
            setattr(header, name, getattr(source, name))
        header.vlrs.extend(_kept_records(source.vlrs))
        steps = (cloud.points - source.offsets) / source.scales
        if np.abs(steps).max() < 2**31 - 1 and np.abs(steps - steps.round()).max() < 0.01:
            header.scales, header.offsets = source.scales, source.offsets
    if mark := cloud.header.get("mark"):
        header.vlrs.append(laspy.VLR(*MARK_RECORD, record_data=mark.encode()))
    return header


def _format_like(source: Any, has_color: bool) -> Any:
    """The source's point format without its extra dimensions, and with or without colour."""
    import laspy

    with_color = {0: 2, 1: 3, 4: 5, 6: 7, 9: 10}
    without_color = {2: 0, 3: 1, 5: 4, 7: 6, 8: 6, 10: 9}
    return laspy.PointFormat((with_color if has_color else without_color).get(source.id, source.id))


def projection_records(cloud: PointCloud) -> list[Any]:
    header = cloud.header.get("las")
    records = [*getattr(header, "vlrs", ()), *(getattr(header, "evlrs", None) or ())]
    return [record for record in records if record.user_id == "LASF_Projection"]


def has_coordinate_system(cloud: PointCloud) -> bool:
    return bool(projection_records(cloud))


def describes_storage(user_id: str) -> bool:
    """Whether a VLR is valid only in its own file: compression, COPC index or pcssl's mark."""
    return user_id in ("copc", "laszip encoded", MARK_RECORD[0])


def _kept_records(records: Any) -> list[Any]:
    return [
        record
        for record in records or ()
        if not describes_storage(record.user_id)
        and (record.user_id, record.record_id) != ("LASF_Spec", 4)  # the extra dimensions
    ]
