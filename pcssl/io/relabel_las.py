"""A copy of a LAS or LAZ file, with new values in some fields."""

import shutil
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pcssl.errors import PcsslError
from pcssl.structures import INSTANCES

from .columns import label_field_of
from .las import POINTS_AT_ONCE, kept_records


def copy_las(
    source: Path, stream: BinaryIO, columns: Mapping[str, np.ndarray], compress: bool
) -> None:
    import laspy

    backend = laspy.LazBackend.Lazrs
    with laspy.open(source, laz_backend=backend) as reader:
        old, header = reader.header, deepcopy(reader.header)
        stored = {_field(header, name, values): values for name, values in columns.items()}
        chunks = _chunks(reader, header.point_format, stored)
        if not (compress or old.are_points_compressed) and header.point_format == old.point_format:
            # All around the points is copied unread: laspy would rewrite or refuse some of it.
            with source.open("rb") as rest:
                stream.write(rest.read(old.offset_to_point_data))
                stream.writelines(points.array.tobytes() for points in chunks)
                rest.seek(old.point_count * old.point_format.size, 1)
                shutil.copyfileobj(rest, stream)
            return
        if any(record.user_id == "copc" for record in header.vlrs):
            header.vlrs = kept_records(header.vlrs)  # COPC's index holds the old offsets
        header.version = max(old.version, laspy.header.Version(1, 2))
        options = {"laz_backend": backend, "closefd": False, "encoding_errors": "ignore"}
        with laspy.open(stream, "w", header=header, do_compress=compress, **options) as writer:
            for points in chunks:
                writer.write_points(points)
            if records := kept_records(old.evlrs):
                writer.write_evlrs(laspy.vlrs.vlrlist.VLRList(records))


def _field(header: Any, name: str, values: np.ndarray) -> str:
    """The header's dimension for the values, which is added if it has none."""
    import laspy

    if (own := label_field_of(header.point_format.dimension_names, name)) is None:
        header.add_extra_dim(laspy.ExtraBytesParams(own := name, np.int32))
    dimension = header.point_format.dimension_by_name(own)
    if not dimension.min <= values.min() <= values.max() <= dimension.max:
        raise PcsslError(
            f"Its field {own!r} holds numbers from {dimension.min} to {dimension.max}, and the "
            f"model gives {values.min()} to {values.max()}. "
            + ("Rename that field." if name == INSTANCES else "Name a new one for them by --field.")
        )
    return own


def _chunks(reader: Any, point_format: Any, stored: Mapping[str, np.ndarray]) -> Iterator[Any]:
    import laspy

    for number, chunk in enumerate(reader.chunk_iterator(POINTS_AT_ONCE)):
        points = laspy.PackedPointRecord.zeros(len(chunk), point_format)
        for name in chunk.array.dtype.names:
            points.array[name] = chunk.array[name]
        for name, values in stored.items():
            points[name] = values[number * POINTS_AT_ONCE :][: len(chunk)]
        yield points
