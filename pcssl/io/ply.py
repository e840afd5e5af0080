"""Clouds and meshes in PLY."""

import re
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

from .columns import cloud_from_columns, columns_of, is_whole, xyz_names
from .editing import Edit, StoredColumns, format_numbers
from .faults import reading
from .marks import is_mark
from .meshes import triangles
from .ply_file import Element, PlyFile, Property

_FACE_LISTS = ("vertex_indices", "vertex_index")
# The properties by which faces, edges and other elements refer to vertices.
_VERTEX_REFERENCE = re.compile(r"(vertex|point)_ind(ex|ices)\d*|vertex\d")
_SPLAT_COLORS = ("f_dc_0", "f_dc_1", "f_dc_2")
_SPHERICAL_HARMONIC_0 = 0.28209479177387814


def read_ply(path: Path) -> PointCloud:
    with reading(path, "PLY"):
        ply = PlyFile.read(path)
        if (vertex := ply.elements.get("vertex")) is None or not vertex.count:
            raise ValueError("it has no vertices")
        # A list whose length differs from vertex to vertex is no field.
        columns = {
            name: values for name, values in vertex.columns.items() if values.dtype != object
        }
        if ply.is_text:
            axes = xyz_names(columns) or ()  # float32 would round map coordinates to half a metre
            for name in columns.keys() - axes:
                columns[name] = _as_declared(columns[name], vertex.properties[name].dtype)
        faces = ply.elements["face"].columns if "face" in ply.elements else {}
        polygons = next((faces[name] for name in _FACE_LISTS if name in faces), None)
        comments = [
            note.removeprefix("comment").strip()
            for note in ply.notes
            if note.startswith("comment") and not is_mark(note)
        ]
        cloud = cloud_from_columns(columns, path, triangles(polygons), {"comments": comments})
        return _with_splat_colors(cloud)


def _as_declared(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cast to the declared dtype, unless that would change the values."""
    if dtype.kind == "f":
        narrowed = values.astype(dtype)
        return values if (np.abs(narrowed - values) > 1e-3).any() else narrowed  # such as times
    limits = np.iinfo(dtype)
    fits = is_whole(values) and ((limits.min <= values) & (values <= limits.max)).all()
    return values.astype(dtype) if fits else values


def _with_splat_colors(cloud: PointCloud) -> PointCloud:
    """Gaussian splats store their colour as the first spherical harmonic."""
    if "color" in cloud.fields or not cloud.fields.keys() >= {*_SPLAT_COLORS}:
        return cloud
    harmonics = np.stack([cloud.fields[name] for name in _SPLAT_COLORS], axis=1)
    colors = np.nan_to_num(0.5 + _SPHERICAL_HARMONIC_0 * harmonics).clip(0, 1).astype(np.float32)
    return cloud.with_fields(color=colors)


def write_ply(stream: BinaryIO, cloud: PointCloud) -> None:
    columns = columns_of(cloud, byte_colors=True)
    if np.array_equal(cloud.points.astype(np.float32), cloud.points, equal_nan=True):
        columns |= {axis: columns[axis].astype(np.float32) for axis in "xyz"}
    columns = {name: _without_64_bit_integers(name, values) for name, values in columns.items()}
    properties = {name: Property.of(values.dtype) for name, values in columns.items()}
    elements = {"vertex": Element("vertex", len(cloud), properties, columns)}
    if cloud.faces is not None:
        name = _FACE_LISTS[0]
        elements["face"] = Element(
            "face", len(cloud.faces), {name: Property("int", "uchar")}, {name: cloud.faces}
        )
    comments = [*cloud.header.get("comments", ()), cloud.header.get("mark", "")]
    notes = [f"comment {line}" for comment in comments for line in str(comment).splitlines()]
    PlyFile("binary_little_endian", notes, elements).write(stream)


def _without_64_bit_integers(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values
    largest = max(-int(values.min()), int(values.max()))
    if largest > 2**53:
        raise PcsslError(f"PLY cannot hold the numbers in {name!r}. Write PCD, LAS, NPY or text.")
    return values.astype(np.int32 if largest < 2**31 else np.float64)


def copy_ply(source: Path, stream: BinaryIO, edit: Edit, mark: str) -> None:
    """Write an edited copy, with the source's encoding, comments, types and other elements."""
    with reading(source, "PLY"):
        ply = PlyFile.read(source, as_cells=True)
        vertex = ply.elements["vertex"]
        if edit.other_rows != "keep":
            _follow_vertices(ply, edit)
    types = {name: declared.dtype for name, declared in vertex.properties.items()}
    edited = edit.apply(
        StoredColumns(vertex.columns, types, format_numbers if ply.is_text else None)
    )
    vertex.columns, vertex.count = edited.values, len(edit.written_rows(vertex.count))
    for name, dtype in edited.types.items():
        if name not in types or dtype != types[name]:
            vertex.properties[name] = Property.of(dtype)
    ply.notes = [note for note in ply.notes if not is_mark(note)]
    if mark:
        ply.notes.append(f"comment {mark}")
    ply.write(stream)


def _follow_vertices(ply: PlyFile, edit: Edit) -> None:
    """Renumber the elements that refer to vertices, or drop them after resampling."""
    count = ply.elements["vertex"].count
    new_numbers = np.full(count, -1)
    new_numbers[edit.rows] = np.arange(len(edit.rows))
    for element in list(ply.elements.values()):
        references = [name for name in element.properties if _VERTEX_REFERENCE.fullmatch(name)]
        if element.name == "vertex" or not references:
            continue
        if edit.other_rows == "resample":
            del ply.elements[element.name]
        elif len(edit.rows) < count and element.count:
            _renumber(element, references, new_numbers, ply.is_text)
    # PCL takes the number of points from its camera's viewport.
    camera = ply.elements["camera"].columns if "camera" in ply.elements else {}
    if len(edit.rows) != count and camera.keys() >= {"viewportx", "viewporty"}:
        width, height = camera["viewportx"], camera["viewporty"]
        if len(width) == 1 and float(width[0]) * float(height[0]) == count:
            for name, size in (("viewportx", len(edit.rows)), ("viewporty", 1)):
                camera[name] = format_numbers(np.array([size])) if ply.is_text else np.array([size])


def _renumber(
    element: Element, references: list[str], new_numbers: np.ndarray, is_text: bool
) -> None:
    """Drop the rows that refer to a removed vertex. A range grid's cells are emptied instead."""
    is_intact = np.ones(element.count, bool)
    for name in references:
        column = element.columns[name]
        is_ragged = column.ndim == 1 and element.properties[name].length_type is not None
        if is_ragged:
            lengths = np.array([len(row) for row in column])
            old = np.array(list(chain.from_iterable(column))).astype(np.int64)
        else:
            lengths = np.full(element.count, column.size // element.count)
            old = column.ravel().astype(np.int64)
        # Negative numbers separate triangle strips, and numbers past the end refer to nothing.
        is_vertex = (old >= 0) & (old < len(new_numbers))
        new = np.where(is_vertex, new_numbers[np.where(is_vertex, old, 0)], old)
        is_intact[np.arange(element.count).repeat(lengths)[is_vertex & (new < 0)]] = False
        new = format_numbers(new) if is_text else new
        if is_ragged or element.name == "range_grid":
            rows = (row.tolist() for row in np.split(new, np.cumsum(lengths)[:-1]))
            element.columns[name] = np.fromiter(rows, object, element.count)
        else:
            element.columns[name] = new.reshape(column.shape)
    if element.name == "range_grid":
        for row in np.flatnonzero(~is_intact):
            element.columns[references[0]][row] = []
        return
    element.columns = {name: values[is_intact] for name, values in element.columns.items()}
    element.count = int(is_intact.sum())
