"""OFF and PLY: vertices in the file's order, and triangles."""

import re
from dataclasses import replace
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.structures import PointCloud

from .faults import reading


def read_off(path: Path) -> PointCloud:
    from trimesh.exchange.off import load_off

    with reading(path, "an OFF mesh"):
        text = re.sub(r"#.*", "", path.read_text(encoding="utf-8-sig"))
        counts = re.match(r"\s*C?OFF\s*\d+\s+(\d+)", text)
        if counts is None:
            raise ValueError("it does not start with OFF and its counts")
        mesh = load_off(StringIO(text))  # which takes a truncated file for a smaller mesh
        if len(mesh["faces"]) < int(counts[1]):
            raise ValueError(f"it ends after {len(mesh['faces'])} of {counts[1]} faces")
        return _as_cloud(mesh, path)


def read_ply(path: Path) -> PointCloud:
    from trimesh.exchange.ply import load_ply

    with reading(path, "PLY"), path.open("rb") as stream:
        mesh = load_ply(stream, fix_texture=False, skip_materials=True)
        stored = mesh["metadata"]["_ply_raw"]["vertex"]
        if len(mesh.get("vertices", ())) != stored["length"] or not stored["length"]:
            raise ValueError("it is empty, or ends before its last vertex")
        names = [name for name in stored["properties"] if name not in ("x", "y", "z")]
        fields = {name: np.asarray(stored["data"][name]).squeeze() for name in names}
        return _as_cloud(mesh, path, **fields)


def _as_cloud(mesh: dict[str, Any], path: Path, /, **fields: np.ndarray) -> PointCloud:
    from trimesh.geometry import triangulate_quads

    cloud = PointCloud.from_array(mesh["vertices"], str(path))
    kept = np.ones(len(mesh["vertices"]), bool)
    kept[cloud.dropped_rows] = False
    faces = None
    if mesh.get("faces") is not None and len(mesh["faces"]):
        faces = triangulate_quads(mesh["faces"])
        faces = (kept.cumsum() - 1)[faces[kept[faces].all(axis=1)]]
    fields = {name: np.atleast_1d(values)[kept] for name, values in fields.items()}
    return replace(cloud, fields=fields, faces=faces)
