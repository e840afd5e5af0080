"""The JSON files of the labelling tools labelCloud and SUSTechPOINTS, as plain lists of boxes."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError

# Each tool keeps its box files in one folder, and its scans in another beside it.
SCAN_FOLDERS = {"labels": "pointclouds", "label": "lidar"}
_TOOL_KEYS = re.compile(rb'"psr"\s*:|"filename"\s*:.*"objects"\s*:', re.DOTALL)
_LABELCLOUD_UNITS = {"centroid_abs": "degrees", "centroid_rel": "radians"}
_FILES_CONSULTED = 200


def is_tool_file(path: Path) -> bool:
    with path.open("rb") as stream:
        start = stream.read(4096)
    is_empty_frame = path.parent.name in SCAN_FOLDERS and start.strip() == b"[]"
    return is_empty_frame or bool(_TOOL_KEYS.search(start))


def tool_boxes(contents: Any, path: Path) -> list[dict[str, Any]] | None:
    """With the keys of pcssl's own box files. None if neither tool wrote the file."""
    objects = contents
    if isinstance(contents, Mapping):
        objects = contents.get("objects", contents.get("objs"))
        if objects == []:
            return []
    if not isinstance(objects, list) or not objects or not isinstance(objects[0], Mapping):
        return None
    try:
        if "psr" in objects[0]:
            return [_sustech_box(box) for box in objects]
        if "vertices" in objects[0]:
            return [_box_from_corners(box["name"], box["vertices"]) for box in objects]
        if "centroid" in objects[0]:
            in_degrees = _angle_unit(objects, path) == "degrees"
            return [_labelcloud_box(box, in_degrees) for box in objects]
    except KeyError as error:
        raise PcsslError(f"A box of {path} lacks {error}. Save it again.") from error
    return None


def _box(
    label: Any, center: Sequence[float], size: Sequence[float], angles: Sequence[float]
) -> dict[str, Any]:
    """`size` is along x, y and z before the box turns about them by `angles`, in radians."""
    box = {"label": label}
    for axis, position, side, angle in zip("xyz", center, size, angles, strict=True):
        box |= {axis: position, f"size_{axis}": side}
        box[f"rotation_{axis}"] = math.remainder(angle, math.tau)
    return box


def _along_axes(values: Mapping[str, Any]) -> list[float]:
    return [float(values[axis]) for axis in "xyz"]


def _sustech_box(box: Mapping[str, Any]) -> dict[str, Any]:
    parts = (_along_axes(box["psr"][name]) for name in ("position", "scale", "rotation"))
    return _box(box["obj_type"], *parts)


def _labelcloud_box(box: Mapping[str, Any], in_degrees: bool) -> dict[str, Any]:
    size = [box["dimensions"][side] for side in ("length", "width", "height")]
    angles = [math.radians(a) if in_degrees else a for a in _along_axes(box["rotations"])]
    return _box(box["name"], _along_axes(box["centroid"]), size, angles)


def _box_from_corners(label: Any, vertices: Sequence[Sequence[float]]) -> dict[str, Any]:
    """From corner 0, labelCloud's corners 3, 1 and 4 lie along the length, width and height."""
    corners = np.array(vertices, np.float64).reshape(8, 3)
    edges = corners[[3, 1, 4]] - corners[0]
    size = np.linalg.norm(edges, axis=1)
    length, width, height = edges / np.where(size, size, 1)[:, None]
    if width[1] > 1 - 1e-6:  # turned about y alone
        angles = [0.0, math.atan2(-length[2], length[0]), 0.0]
    else:
        roll, pitch = math.atan2(width[2], height[2]), -math.asin(np.clip(length[2], -1, 1))
        angles = [roll, pitch, math.atan2(length[1], length[0])]
    return _box(label, corners.mean(axis=0).tolist(), size.tolist(), angles)


def _angle_unit(objects: Sequence[Mapping[str, Any]], path: Path) -> str:
    """labelCloud writes degrees from 0 to 360, or radians from -π to π, and does not say which."""
    if not any(_angles(objects)):
        return "radians"
    if unit := _evident_unit(objects) or next(filter(None, _units_nearby(path)), None):
        return unit
    raise PcsslError(
        f"The rotations in {path} could be degrees or radians. Put labelCloud's _classes.json, "
        "which names the format, beside it."
    )


def _angles(objects: Sequence[Mapping[str, Any]]) -> list[float]:
    return [angle for box in objects for angle in _along_axes(box["rotations"])]


def _evident_unit(objects: Sequence[Mapping[str, Any]]) -> str | None:
    angles = _angles(objects)
    if any(abs(angle) > math.pi + 1e-3 for angle in angles):
        return "degrees"
    return "radians" if any(angle < 0 for angle in angles) else None


def _units_nearby(path: Path) -> Iterator[str | None]:
    """The angle unit by labelCloud's settings, and then by each other file of the folder."""
    others = islice(sorted(path.parent.glob("*.json")), _FILES_CONSULTED)
    for other in (path.with_name("_classes.json"), *others):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            contents = json.loads(other.read_bytes())
            yield _LABELCLOUD_UNITS.get(contents.get("format")) or _evident_unit(
                contents["objects"]
            )
