"""Writing a file again with new labels, and with all else as it was."""

import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pcssl.errors import PcsslError
from pcssl.runtime.files import atomic_write
from pcssl.runtime.progress import logger
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from .columns import label_field_of, xyz_names
from .formats import read, write
from .las import POINTS_AT_ONCE, kept_records

LAS = (".las", ".laz")
_CLASSIFICATION = "classification"

Columns = Mapping[str | None, np.ndarray]  # None is the field of labels, whatever its name


def relabel(
    source: Path,
    target: Path,
    labels: np.ndarray,
    field: str | None = None,
    instances: np.ndarray | None = None,
    **reading: Any,
) -> None:
    """Write `source` to `target`, with a label for each of the points that `read` gives.

    Args:
        field: For the labels, in any spelling. It is added if the file lacks it. By default
            LAS's classification; in other formats the file's own field of labels, or `label`.
        instances: For the field `instance`.
        reading: The options of `read`.
    """
    kinds = source.suffix.lower(), target.suffix.lower()
    columns = {field or (_CLASSIFICATION if kinds[1] in LAS else None): labels}
    if instances is not None:
        columns[INSTANCES] = instances
    if set(kinds) <= set(LAS):
        with atomic_write(target) as stream:
            _copy_las(source, stream, columns, compress=kinds[1] == ".laz")
    elif set(kinds) == {".ply"} and _is_binary(source):
        with atomic_write(target) as stream:
            _copy_ply(source, stream, columns)
    else:
        write(target, _converted(read(source, **reading), columns, source, kinds[1] in LAS))


def _copy_las(source: Path, stream: BinaryIO, columns: Columns, compress: bool) -> None:
    import laspy

    backend = laspy.LazBackend.Lazrs
    with laspy.open(source, laz_backend=backend) as reader:
        header, stored = deepcopy(reader.header), {}
        if any(record.user_id == "copc" for record in header.vlrs):
            header.vlrs = kept_records(header.vlrs)  # its index would no longer fit
        for name, values in columns.items():
            if (own := label_field_of(header.point_format.dimension_names, name)) is None:
                header.add_extra_dim(laspy.ExtraBytesParams(own := name or POINT_LABELS, np.int32))
            dimension = header.point_format.dimension_by_name(own)
            if not dimension.min <= values.min() <= values.max() <= dimension.max:
                raise PcsslError(
                    f"The field {own!r} of {source} holds numbers from {dimension.min} to "
                    f"{dimension.max}, and the model gives {values.min()} to {values.max()}. Name "
                    "a new field for them by --field."
                )
            stored[own] = values
        options = {"do_compress": compress, "laz_backend": backend, "closefd": False}
        with laspy.open(stream, "w", header=header, **options) as writer:
            first = 0
            for chunk in reader.chunk_iterator(POINTS_AT_ONCE):
                points = laspy.PackedPointRecord.zeros(len(chunk), header.point_format)
                for name in chunk.array.dtype.names:
                    points.array[name] = chunk.array[name]
                for name, values in stored.items():
                    points[name] = values[first : first + len(chunk)]
                writer.write_points(points)
                first += len(chunk)
            if records := kept_records(reader.header.evlrs):
                writer.write_evlrs(laspy.vlrs.vlrlist.VLRList(records))


def _is_binary(path: Path) -> bool:
    with path.open("rb") as stream:
        return not re.search(rb"format\s+ascii", stream.read(1 << 20).partition(b"end_header")[0])


def _copy_ply(source: Path, stream: BinaryIO, columns: Columns) -> None:
    from numpy.lib.recfunctions import append_fields
    from plyfile import PlyData, PlyProperty

    data = PlyData.read(source)
    vertex = data["vertex"]
    records, properties = np.array(vertex.data), list(vertex.properties)
    finite = np.isfinite([records[axis] for axis in xyz_names(records.dtype.names) or ()]).all(0)
    for name, values in columns.items():
        own = label_field_of(records.dtype.names, name)
        if own is None:
            own = re.sub(r"\W", "_", name or POINT_LABELS, flags=re.ASCII)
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


def _converted(cloud: PointCloud, columns: Columns, source: Path, to_las: bool) -> PointCloud:
    fields = dict(cloud.fields)
    for name, values in columns.items():
        fields[label_field_of(fields, name) or name or POINT_LABELS] = values.astype(np.int32)
    if "las" in cloud.header and any(
        e.user_id == "LASF_Projection" for e in cloud.header["las"].vlrs
    ):
        logger.warning(f"Warning: only LAS and LAZ can keep the coordinate system of {source}.")
    dropped = cloud.dropped_rows - np.arange(len(cloud.dropped_rows))
    if to_las and len(dropped):
        logger.warning(
            f"Warning: LAS cannot hold the {len(dropped)} points of {source} without a place."
        )
    if to_las or not len(dropped):
        return PointCloud(cloud.points, fields, cloud.faces, cloud.header)
    # Rows without a place go back where they were, so that every row keeps its number.
    new = {label_field_of(fields, name) for name in columns}
    fields = {k: np.insert(v, dropped, -1 if k in new else 0, axis=0) for k, v in fields.items()}
    rows = np.delete(np.arange(len(cloud) + len(dropped)), cloud.dropped_rows)
    faces = None if cloud.faces is None else rows[cloud.faces]
    return PointCloud(np.insert(cloud.points, dropped, np.nan, axis=0), fields, faces, cloud.header)
