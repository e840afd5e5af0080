"""`.bin` files: float32 rows without a header. Their width is checked against their values."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcssl.errors import PcsslError
from pcssl.structures import PointCloud

from .columns import cloud_from_columns, named
from .faults import reading

KITTI_COLUMNS = ("x", "y", "z", "intensity")
_NAME_THEM = "name each column by --columns (in Python, columns=)"
_WIDTHS = range(3, 13)
_SAMPLED_VALUES, _QUANTILES = 6000, 8
# The lead in `_column_evidence` by which another width must win.
_CLEAR_LEAD = 20
_SAME_AZIMUTH = np.radians(9)  # some sensors' lasers are staggered by up to 8°


def read_bin(path: Path, columns: Sequence[str] | None, if_unnamed: bool) -> PointCloud:
    """By default KITTI's four columns, or nuScenes' five in a `.pcd.bin`."""
    is_nuscenes = path.name.lower().endswith(".pcd.bin")
    names = columns or ((*KITTI_COLUMNS, "ring") if is_nuscenes else KITTI_COLUMNS)
    with reading(path, "rows of float32"):
        data = np.fromfile(path, np.uint8)
    if data[:3].tobytes() == b"CCB":
        raise PcsslError(f"{path} is in CloudCompare's own format. Save it there as PLY or LAS.")
    if len(data) % (4 * len(names)):
        raise PcsslError(
            f"{path} does not divide into float32 rows of {', '.join(names)}. It is truncated, or "
            f"has another row layout; {_NAME_THEM}."
        )
    rows = data.view("<f4").reshape(-1, len(names))
    cloud = cloud_from_columns(named(rows, names, path), path, header={"columns": columns})
    if not _holds_float32(cloud.points, data.view("<u4")):
        raise PcsslError(
            f"{path} is not float32 rows: it seems to hold float64 or integers. Save it as "
            "float32, or as .npy."
        )
    if not columns or if_unnamed:
        _check_width(path, rows, names, is_assumed=not columns)
    return cloud


def _holds_float32(points: np.ndarray, words: np.ndarray) -> bool:
    """Whether the data is plausible as float32.

    Read as float32, the low half of a float64 is noise or zero, and integers are tiny numbers.
    """
    sizes = np.abs(points[:: 1 + len(points) // 2000])
    is_absurd = (sizes > 1e12) | ((sizes > 0) & (sizes < 1e-30))
    return bool(is_absurd.mean() < 0.01 and (len(words) < 32 or words[::2].any()))


def _check_width(path: Path, rows: np.ndarray, names: Sequence[str], is_assumed: bool) -> None:
    """Raise if the values are periodic with another row width than the assumed one."""
    width, sample = len(names), rows.ravel()[:_SAMPLED_VALUES]
    evidence = _column_evidence(sample, np.arange(len(sample)) % width)
    leads = {}
    for other in (other for other in _WIDTHS if other != width and rows.size % other == 0):
        if other % width:
            rival = _column_evidence(sample, np.arange(len(sample)) % other)
            leads[other] = rival - max(evidence, 0)
        elif is_assumed:
            leads[other] = _evidence_of_joined_rows(rows, other // width)
    best = max(leads, key=leads.__getitem__, default=None)
    if best is not None and leads[best] > _CLEAR_LEAD:
        seems = f"{best} values"
    elif is_assumed and evidence <= 0 and rows.size % 3 == 0 and _lacks_intensity(rows):
        seems = "only x, y and z"
    else:
        return
    raise PcsslError(
        f"{path} seems to have {seems} in each row, not {', '.join(names)}. To give its row "
        f"layout, {_NAME_THEM}."
    )


def _lacks_intensity(rows: np.ndarray) -> bool:
    """Whether the fourth column is a coordinate. Values from 0 to 1 may be an intensity."""
    return bool((rows[:, 3] < 0).any() or (len(rows) >= 100 and (rows[:, 3] > 1).any()))


def _evidence_of_joined_rows(rows: np.ndarray, count: int) -> float:
    """The evidence that the true rows are `count` times as wide: x and y then alternate."""
    x, y = np.nan_to_num(rows[: _SAMPLED_VALUES // rows.shape[1], :2]).T
    # Interleaved high and low lasers also alternate, but they share one azimuth.
    directions = (x + 1j * y)[(x != 0) | (y != 0)]
    turns = np.abs(np.angle(directions[1:] / directions[:-1]))
    if len(turns) and np.median(turns) < _SAME_AZIMUTH:
        return 0.0
    return min(_column_evidence(values, np.arange(len(x)) % count) for values in (x, y))


def _column_evidence(values: np.ndarray, columns: np.ndarray) -> float:
    """How clearly the values' distribution differs between columns: a penalised G-statistic."""
    is_finite = np.isfinite(values)
    values, columns = values[is_finite], columns[is_finite]
    if not len(values):
        return 0.0
    edges = np.sort(values)[np.arange(1, _QUANTILES) * len(values) // _QUANTILES]
    cells = columns * _QUANTILES + edges.searchsorted(values)
    counts = np.bincount(cells, minlength=(columns.max() + 1) * _QUANTILES).reshape(-1, _QUANTILES)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(values)
    seen = counts > 0
    statistic = 2 * (counts[seen] * np.log(counts[seen] / expected[seen])).sum()
    return float(statistic - 3 * (len(counts) - 1) * (_QUANTILES - 1))
