"""E57: all scans of a file, each moved by its pose."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

from .columns import cloud_from_columns, join_scans, unit_colors
from .faults import check_claim, reading

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_COLOR = ("colorRed", "colorGreen", "colorBlue")
_NORMAL = ("nor:normalX", "nor:normalY", "nor:normalZ")


def read_e57(path: Path) -> PointCloud:
    try:  # only its lower layer, since its reader drops unknown fields and colours of over 8 bits
        from pye57 import ScanHeader, libe57
    except ImportError as error:
        raise PcsslError(f"Reading {path} needs pye57. Run: pip install pye57") from error

    with reading(path, "E57"):
        archive = libe57.ImageFile(str(path), "r")
        try:
            headers = [ScanHeader(node) for node in archive.root()["data3D"]]
            check_claim(path, sum(header.point_count for header in headers), 0.25)
            scans = [_read_scan(archive, header) for header in headers if header.point_count]
        finally:
            archive.close()
        return cloud_from_columns(join_scans(scans), path)


def _read_scan(archive: Any, header: Any) -> dict[str, np.ndarray]:
    from pye57 import libe57
    from pye57.utils import convert_spherical_to_cartesian

    count = header.point_count
    columns = {name: np.empty(count) for name in header.point_fields}
    buffers = libe57.VectorSourceDestBuffer()
    for name, values in columns.items():
        buffers.append(libe57.SourceDestBuffer(archive, name, values, count, True, True))
    reader = header.points.reader(buffers)
    num_read = reader.read()
    reader.close()
    if num_read < count:
        raise ValueError(f"a scan ends after {num_read} of {count} points")

    system = "cartesian" if _CARTESIAN[0] in columns else "spherical"
    axes = _CARTESIAN if system == "cartesian" else _SPHERICAL
    points = np.stack([columns.pop(name) for name in axes], axis=1)
    if system == "spherical":
        points = convert_spherical_to_cartesian(points)
    points[columns.pop(f"{system}InvalidState", np.zeros(count)) != 0] = np.nan
    rotation, translation = _pose(header.node)
    if columns.keys() >= set(_NORMAL):
        turned = rotation @ np.stack([columns[name] for name in _NORMAL])
        columns |= zip(_NORMAL, turned, strict=True)
    if columns.keys() >= set(_COLOR):
        colors = np.stack([columns[name] for name in _COLOR], axis=1)
        columns |= zip(_COLOR, _unit_colors(colors, header.node).T, strict=True)
    return dict(zip("xyz", (points @ rotation.T + translation).T, strict=True)) | columns


def _numbers(scan: Any, structure: str, names: Sequence[str]) -> np.ndarray | None:
    """A structure's children by name, since the standard leaves their order open."""
    from pye57 import libe57

    if not all(scan.isDefined(f"{structure}/{name}") for name in names):
        return None
    nodes = [scan[f"{structure}/{name}"] for name in names]
    return np.array(
        [n.scaledValue() if isinstance(n, libe57.ScaledIntegerNode) else n.value() for n in nodes],
        np.float64,
    )


def _pose(scan: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rotation matrix and the translation. A quaternion of zeros was never filled in."""
    from scipy.spatial.transform import Rotation

    quaternion = _numbers(scan, "pose/rotation", "xyzw")
    translation = _numbers(scan, "pose/translation", "xyz")
    is_turned = quaternion is not None and quaternion.any()
    rotation = Rotation.from_quat(quaternion).as_matrix() if is_turned else np.eye(3)
    return rotation, np.zeros(3) if translation is None else translation


def _unit_colors(colors: np.ndarray, scan: Any) -> np.ndarray:
    """From 0 to 1, by the scan's own limits, or by its values if those are absent or wrong."""
    low, high = (
        _numbers(scan, "colorLimits", [name + end for name in _COLOR])
        for end in ("Minimum", "Maximum")
    )
    if low is not None and high is not None:
        are_valid = (low < high).all() and ((low <= colors) & (colors <= high)).all()
        if are_valid:
            return (colors - low) / (high - low)
    judged = unit_colors(colors)
    return colors if judged is None else judged
