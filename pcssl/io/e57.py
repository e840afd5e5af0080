"""E57: all scans of a file, each moved by its pose."""

from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

from .columns import cloud_from_columns
from .faults import check_claim, reading

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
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
        if not scans:
            raise ValueError("it has no points")
        names = dict.fromkeys(name for scan in scans for name in scan)
        sizes = [len(scan["x"]) for scan in scans]
        columns = {
            name: np.concatenate([scan.get(name, np.zeros_like(scan["x"])) for scan in scans])
            for name in names
        }
        if len(scans) > 1:
            columns["scan"] = np.arange(len(scans), dtype=np.int32).repeat(sizes)
        return cloud_from_columns(columns, path)


def _read_scan(archive: Any, header: Any) -> dict[str, np.ndarray]:
    from pye57 import libe57
    from pye57.utils import convert_spherical_to_cartesian

    count = header.point_count
    columns = {name: np.empty(count) for name in header.point_fields}
    buffers = libe57.VectorSourceDestBuffer()
    for name, values in columns.items():
        buffers.append(libe57.SourceDestBuffer(archive, name, values, count, True, True))
    reader = header.points.reader(buffers)
    found = reader.read()
    reader.close()
    if found < count:
        raise ValueError(f"a scan ends after {found} of {count} points")

    system = "cartesian" if _CARTESIAN[0] in columns else "spherical"
    points = np.stack(
        [columns.pop(n) for n in (_CARTESIAN if system == "cartesian" else _SPHERICAL)], 1
    )
    if system == "spherical":
        points = convert_spherical_to_cartesian(points)
    points[columns.pop(f"{system}InvalidState", np.zeros(count)) != 0] = np.nan
    if header.has_pose():
        points = points @ header.rotation_matrix.T + header.translation
        if columns.keys() >= set(_NORMAL):
            turned = header.rotation_matrix @ np.stack([columns[name] for name in _NORMAL])
            columns |= zip(_NORMAL, turned, strict=True)
    return dict(zip("xyz", points.T, strict=True)) | columns
