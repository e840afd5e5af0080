"""Labels in a file beside the scan: SemanticKITTI's `.label`, and Semantic3D's `.labels`."""

import warnings
from pathlib import Path, PurePath
from typing import TypeVar

import numpy as np

from pcssl.errors import PcsslError
from pcssl.structures import INSTANCES, POINT_LABELS, PointCloud

from . import text
from .faults import check_file, reading

P = TypeVar("P", bound=PurePath)
SWEEPS = "velodyne"
_LARGEST_CODE = 2**24 - 1  # which float32 still holds exactly


def label_paths(scan: P) -> list[P]:
    """Where the scan's file of labels may lie."""
    if scan.suffix.lower() in text.SUFFIXES:
        return [scan.with_suffix(".labels")]
    if scan.suffix.lower() != ".bin":
        return []
    beside = scan.with_suffix(".label")
    if scan.parent.name != SWEEPS:
        return [beside]
    return [scan.parent.with_name("labels") / beside.name, beside]


def label_file_of(scan: Path) -> Path | None:
    # A link to nowhere counts, so that it is reported.
    paths = label_paths(scan.absolute())
    return next((path for path in paths if path.exists() or path.is_symlink()), None)


def read_label_file(path: Path) -> dict[str, np.ndarray]:
    """For each row of the scan, its class code as `label`, and from a `.label` its `instance`."""
    check_file(path)
    return _read_packed(path) if path.suffix == ".label" else {POINT_LABELS: _read_lines(path)}


def with_label_file(cloud: PointCloud, scan: Path, labels: Path) -> PointCloud:
    """The cloud, as it was read from `scan`, with the fields that `labels` holds."""
    fields = read_label_file(labels)
    require_count(scan, len(cloud) + len(cloud.dropped_rows), labels, len(fields[POINT_LABELS]))
    return cloud.with_fields(
        **{name: np.delete(values, cloud.dropped_rows) for name, values in fields.items()}
    )


def require_count(scan: Path, rows: int, labels: Path, count: int) -> None:
    if rows != count:
        raise PcsslError(
            f"{labels} has {count:,} labels, but {scan} has {rows:,} points. Give each point one "
            "label, in the scan's order."
        )


def _read_packed(path: Path) -> dict[str, np.ndarray]:
    """Each uint32 has the class in its low 16 bits, and the instance, or 0, in its high ones."""
    with reading(path, "one uint32 for each point"):
        packed = np.frombuffer(path.read_bytes(), "<u4")
    # Objects of different classes may share a number, so all 32 bits name an instance.
    numbers = np.unique(packed, return_inverse=True)[1]
    instances = np.where(packed >> 16, numbers + 1, -1)
    return {POINT_LABELS: (packed & 0xFFFF).astype(np.int32), INSTANCES: instances.astype(np.int32)}


def _read_lines(path: Path) -> np.ndarray:
    way_out = "Save it as UTF-8 text, with nothing but a class number on each line."
    with reading(path, "a list of labels", way_out), warnings.catch_warnings(action="ignore"):
        # No comments: a spreadsheet's #N/A would pass for one.
        values = np.loadtxt(path, "f4", comments=None, encoding="utf-8-sig", quotechar='"', ndmin=2)
        if values.shape[1] != 1:
            raise ValueError(f"its lines hold {values.shape[1]} numbers")
        values = np.nan_to_num(values[:, 0], copy=False, nan=-1, posinf=np.inf)
        codes = values.clip(-1, _LARGEST_CODE).astype(np.int32)
        if len(faulty := np.flatnonzero((codes != values) & (values > -1))):
            raise ValueError(f"label {faulty[0] + 1} is {values[faulty[0]]:g}")
        return codes
