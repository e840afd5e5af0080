"""OFF, OBJ, STL and GLB. No material, texture or other file that they name is opened."""

import json
import re
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.structures import PointCloud

from .columns import COLOR, NORMAL, cloud_from_columns
from .faults import check_claim, reading

_XYZ_RGB = ("x", "y", "z", *COLOR)
_GLB_COMPRESSIONS = (
    "KHR_draco_mesh_compression",
    "EXT_meshopt_compression",
    "KHR_meshopt_compression",
)


def triangles(polygons: Any) -> np.ndarray | None:
    """`[F, 3]`: each polygon as a fan, in their order."""
    if polygons is None or not len(polygons):
        return None
    if isinstance(polygons, np.ndarray) and polygons.shape[1:] == (3,):
        return polygons.astype(np.int64)
    fans = [(face[0], face[i], face[i + 1]) for face in polygons for i in range(1, len(face) - 1)]
    return np.array(fans, np.int64).reshape(-1, 3)


def _columns(vertices: np.ndarray) -> dict[str, np.ndarray]:
    """xyz, and a colour if three more columns follow."""
    return dict(zip(_XYZ_RGB[: 6 if vertices.shape[1] >= 6 else 3], vertices.T, strict=False))


def _without_comments(path: Path) -> str:
    return re.sub(r"#.*", "", path.read_text("utf-8-sig", "replace"))


def read_off(path: Path) -> PointCloud:
    from trimesh.exchange.off import load_off

    with reading(path, "an OFF mesh"):
        text = _without_comments(path)
        start = re.match(r"\s*(?:ST)?(C?N?|NC)OFF\s*(\d+)\s+(\d+).*\s*", text)
        if start is None:
            raise ValueError("it does not start with OFF and its counts")
        count, faces = int(start[2]), int(start[3])
        rows = [row for row in text[start.end() :].splitlines() if row.strip()]
        if len(rows) < count + faces:  # trimesh would take that for a smaller mesh
            raise ValueError(f"it ends after {len(rows)} of {count + faces} rows")
        if faces and len(last := rows[count + faces - 1].split()) <= int(last[0]):
            raise ValueError("it ends within its last face")
        mesh = load_off(StringIO(text))
        # A row holds x, y and z, then a normal in NOFF, then a colour in COFF.
        names = [*"xyz", *(NORMAL if "N" in start[1] else ()), *(COLOR if "C" in start[1] else ())]
        vertices = np.loadtxt(rows[:count], ndmin=2) if start[1] else mesh["vertices"]
        columns = dict(zip(names, vertices.T, strict=False))
        return cloud_from_columns(columns, path, triangles(mesh["faces"]))


def read_obj(path: Path) -> PointCloud:
    """trimesh would split and reorder the vertices by texture and material."""
    vertices, normals, polygons = [], [], []
    with reading(path, "an OBJ mesh"):
        for line in _without_comments(path).replace("\\\n", " ").splitlines():
            kind, *values = line.split() or [""]
            if kind == "v":
                vertices.append(values)
            elif kind == "vn":
                normals.append(values)
            elif kind == "f":
                corners = [int(value.partition("/")[0]) for value in values]
                if len(corners) < 3:
                    raise ValueError(f"the face {line.strip()!r} has fewer than three corners")
                polygons.append([i + len(vertices) if i < 0 else i - 1 for i in corners])
        width = min(map(len, vertices), default=0)
        if width < 3:
            raise ValueError("it has no vertices, or one with fewer than three numbers")
        columns = _columns(np.array([vertex[:width] for vertex in vertices], np.float64))
        if not polygons and len(normals) == len(vertices):  # in a mesh, normals belong to corners
            columns |= zip(NORMAL, np.array(normals, np.float64).T, strict=True)
        return cloud_from_columns(columns, path, triangles(polygons))


def read_stl(path: Path) -> PointCloud:
    from trimesh.exchange.stl import load_stl

    with reading(path, "an STL mesh"):
        contents = path.read_bytes()
        if len(contents) != 84 + 50 * int.from_bytes(contents[80:84], "little"):
            text = contents.decode("utf-8-sig", "replace")
            if "endsolid" not in text.rstrip().rpartition("\n")[2].lower():
                raise ValueError("it is neither as long as it announces, nor text up to endsolid")
            contents = text.encode()
        loaded = load_stl(BytesIO(contents))
        solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
        vertices = np.concatenate([np.empty((0, 3)), *(solid["vertices"] for solid in solids)])
        return cloud_from_columns(_columns(vertices), path, np.arange(len(vertices)).reshape(-1, 3))


def read_glb(path: Path) -> PointCloud:
    """Every placed mesh and cloud of the scene, in the scene's coordinates."""
    import trimesh

    with reading(path, "GLB"):
        contents = path.read_bytes()
        _check_glb(path, contents)
        # Given bytes and no resolver, trimesh can open no other file.
        scene = trimesh.load_scene(BytesIO(contents), "glb", process=False, skip_materials=True)
        points, colors, faces, first = [], [], [np.empty((0, 3), np.int64)], 0
        for node in scene.graph.nodes_geometry:
            matrix, name = scene.graph[node]
            part = scene.geometry[name]
            if not isinstance(part, trimesh.Trimesh | trimesh.PointCloud):
                continue
            points.append(trimesh.transform_points(part.vertices, matrix))
            visual: Any = part.visual
            rgba = visual.vertex_colors if visual.kind == "vertex" else np.empty((0, 4))
            colors.append(rgba[:, :3] if len(rgba) else None)
            if isinstance(part, trimesh.Trimesh):
                faces.append(part.faces + first)
            first += len(part.vertices)
            check_claim(path, first, 0)
        if not points:
            raise ValueError("its scene holds no mesh or points")
        columns = _columns(np.concatenate(points))
        if all(rgb is not None for rgb in colors):
            columns |= zip(_XYZ_RGB[3:], np.concatenate(colors).T, strict=True)  # type: ignore[arg-type]
        return cloud_from_columns(columns, path, np.concatenate(faces), {"up_axis": "y"})


def _check_glb(path: Path, contents: bytes) -> None:
    if contents[:4] != b"glTF" or int.from_bytes(contents[8:12], "little") > len(contents):
        raise ValueError("it does not start with glTF, or is shorter than it announces")
    layout = json.loads(contents[20 : 20 + int.from_bytes(contents[12:16], "little")])
    # trimesh gives zeros for what it cannot unpack.
    if compressions := set(layout.get("extensionsRequired", ())) & set(_GLB_COMPRESSIONS):
        raise ValueError(f"it is compressed by {min(compressions)}, which must be turned off")
    if any("uri" in buffer for buffer in layout.get("buffers", ())):
        raise ValueError("its data lies outside it")
    for accessor in layout.get("accessors", ()):
        check_claim(path, accessor["count"], 1)
