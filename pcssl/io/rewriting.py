"""Writing a file again with an edit, and with all else as it was."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pcssl.runtime.files import atomic_write
from pcssl.runtime.progress import logger
from pcssl.structures import INSTANCES, PointCloud

from . import arrays, las, pcd, ply, text
from .columns import label_field_of
from .editing import Edit
from .formats import check_writable, read, write
from .las_copy import copy_las


def rewrite(
    source: Path,
    target: Path,
    edit: Edit,
    columns: Sequence[str] | None = None,
    mark: str = "",
    cloud: PointCloud | None = None,
) -> None:
    """Write `source` with an edit: as a patched copy in the same format, or else by conversion.

    Args:
        columns: The column names with which the source was read, if the user gave any.
        mark: pcssl's mark on its outputs (see `marks`), for formats that have room for it.
        cloud: The source's cloud, if it has been read already.
    """
    check_writable(target)
    old, new = source.suffix.lower(), target.suffix.lower()
    if not (old == new or {old, new} <= {*las.SUFFIXES} or {old, new} <= {*text.SUFFIXES}):
        cloud = read(source, columns) if cloud is None else cloud
        converted = _converted(cloud, edit, source, to_las=new in las.SUFFIXES)
        write(target, replace(converted, header={**converted.header, "mark": mark}))
        return
    with atomic_write(target) as stream:
        if new in las.SUFFIXES:
            copy_las(source, stream, edit, mark, compress=new == ".laz")
        elif new in text.SUFFIXES:
            text.copy_text(source, stream, edit, columns, new)
        elif new == ".ply":
            ply.copy_ply(source, stream, edit, mark)
        elif new == ".pcd":
            pcd.copy_pcd(source, stream, edit, mark)
        else:
            arrays.copy_npy(source, stream, edit, columns)


def _converted(cloud: PointCloud, edit: Edit, source: Path, to_las: bool) -> PointCloud:
    edited = edit.apply_to_cloud(cloud)
    if edit.labels is None:
        return edited
    fields = dict(edited.fields)
    label_field = label_field_of(fields, edit.label_field)
    assert label_field is not None
    if not to_las:
        return _with_dropped_rows(edited, (label_field, INSTANCES))
    if len(cloud.dropped_rows):
        logger.warning(
            f"Warning: LAS cannot hold the {len(cloud.dropped_rows)} rows of {source} that are not "
            "finite."
        )
    if edit.label_field is None:
        fields["classification"] = fields.pop(label_field)
    return replace(edited, fields=fields)


def _with_dropped_rows(cloud: PointCloud, unlabelled: Sequence[str]) -> PointCloud:
    """Put the rows that are not finite back, so that every label keeps its row's number."""
    if not len(cloud.dropped_rows):
        return cloud
    positions = cloud.dropped_rows - np.arange(len(cloud.dropped_rows))
    fields = {
        name: np.insert(values, positions, -1 if name in unlabelled else 0, axis=0)
        for name, values in cloud.fields.items()
    }
    faces = None if cloud.faces is None else cloud.file_rows[cloud.faces]
    points = np.insert(cloud.points, positions, np.nan, axis=0)
    return PointCloud(points, fields, faces, cloud.header)
