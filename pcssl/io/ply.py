"""PLY. trimesh reads the text form, of which it accepts more; plyfile does the rest."""

import re
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

from .columns import as_records, cloud_from_columns, columns_of, record_columns
from .faults import check_claim, reading
from .meshes import triangles

_FACE_LISTS = ("vertex_indices", "vertex_index")
_LONGEST_HEADER = 1 << 20


def read_ply(path: Path) -> PointCloud:
    with reading(path, "PLY"):
        with path.open("rb") as stream:
            header, end, _ = stream.read(_LONGEST_HEADER).partition(b"end_header")
        if not end or not header.removeprefix(b"\xef\xbb\xbf").startswith(b"ply"):
            raise ValueError("it has no header from ply to end_header")
        lines = [line.split() for line in header.decode("utf-8", "replace").splitlines()]
        counts = {line[1]: int(line[2]) for line in lines if line[:1] == ["element"]}
        for count in counts.values():
            check_claim(path, count, 2)
        if not counts.get("vertex"):
            raise ValueError("it has no vertices")
        is_text = ["format", "ascii", "1.0"] in lines
        columns, polygons = (_read_text if is_text else _read_binary)(path, counts)
        comments = [" ".join(line[1:]) for line in lines if line[:1] == ["comment"]]
        return cloud_from_columns(columns, path, triangles(polygons), {"comments": comments})


def _read_text(path: Path, counts: dict[str, int]) -> tuple[dict[str, np.ndarray], Any]:
    from trimesh.exchange.ply import load_ply

    header, end, body = path.read_text("utf-8-sig", "replace").partition("end_header")
    # The digits are all there, and float32 would round map coordinates to half a metre.
    header = re.sub(r"property\s+float(32)?\s+([xyz])\b", r"property double \2", header)
    header = re.sub(r"(?m)^\s*(comment|obj_info).*\n", "", header)
    rows = [row for row in body.splitlines() if row.strip()]
    if len(rows) < sum(counts.values()):
        raise ValueError(f"it ends after {len(rows)} of {sum(counts.values())} rows")
    text = "\n".join([header + end, *rows, ""])
    mesh = load_ply(BytesIO(text.encode()), fix_texture=False, skip_materials=True)
    vertex = mesh["metadata"]["_ply_raw"]["vertex"]
    columns = {name: np.asarray(vertex["data"][name]) for name in vertex["properties"]}
    if any(values.dtype == object for values in columns.values()):
        raise ValueError("its vertex rows differ in length")
    columns = {name: v[:, 0] if v.shape[1:] == (1,) else v for name, v in columns.items()}
    return columns, mesh.get("faces")


def _read_binary(path: Path, counts: dict[str, int]) -> tuple[dict[str, np.ndarray], Any]:
    from plyfile import PlyData, PlyElementParseError

    try:  # at once if all faces are triangles, else row by row
        data = PlyData.read(path, known_list_len={"face": dict.fromkeys(_FACE_LISTS, 3)})
    except PlyElementParseError as error:
        if error.element.name != "face":
            raise
        data = PlyData.read(path)
    face = record_columns(data["face"].data) if counts.get("face") else {}
    return record_columns(data["vertex"].data), next(
        (face[n] for n in _FACE_LISTS if n in face), None
    )


def write_ply(stream: BinaryIO, cloud: PointCloud) -> None:
    from plyfile import PlyData, PlyElement

    columns = {name: _narrowed(name, values) for name, values in columns_of(cloud).items()}
    elements = [PlyElement.describe(as_records(columns), "vertex")]
    if cloud.faces is not None:
        faces = np.empty(len(cloud.faces), [(_FACE_LISTS[0], "<i4", 3)])
        faces[_FACE_LISTS[0]] = cloud.faces
        elements.append(PlyElement.describe(faces, "face"))
    comments = [
        each.encode("ascii", "replace").decode() for each in cloud.header.get("comments", ())
    ]
    PlyData(elements, byte_order="<", comments=comments).write(stream)


def _narrowed(name: str, values: np.ndarray) -> np.ndarray:
    """PLY has no 64-bit integers."""
    if values.dtype.kind == "f" or values.itemsize < 8:
        return values
    largest = max(-int(values.min()), int(values.max()))
    if largest > 2**53:
        raise PcsslError(f"PLY cannot hold the numbers in {name!r}. Write PCD, LAS or NPY.")
    return values.astype(np.int32 if largest < 2**31 else np.float64)
