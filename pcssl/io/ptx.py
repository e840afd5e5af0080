"""Leica's PTX: a text grid for each scan, under a header with the scanner's pose."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from pcssl.structures import PointCloud

from .columns import COLOR, NORMAL, cloud_from_columns, join_scans
from .faults import check_claim, reading
from .point_table import parse_rows

_COLUMNS = ("x", "y", "z", "intensity", *COLOR, *NORMAL)
# Columns, rows, the scanner's position and its three axes, and a 4 x 4 matrix.
_HEADER_LINES = 10


def read_ptx(path: Path) -> PointCloud:
    """All scans in the registered frame. Cells without a return go to `dropped_rows`."""
    with reading(path, "PTX"), path.open(encoding="utf-8-sig") as stream:
        lines, scans = (line for line in stream if line.strip()), []
        while header := list(islice(lines, _HEADER_LINES)):
            scans.append(_read_scan(path, header, lines))
        return cloud_from_columns(join_scans(scans), path)


def _read_scan(path: Path, header: list[str], lines: Iterator[str]) -> dict[str, np.ndarray]:
    if [len(line.split()) for line in header] != [1, 1, 3, 3, 3, 3, 4, 4, 4, 4]:
        raise ValueError("a scan does not start with its grid's size and its pose, in ten lines")
    count = int(header[0]) * int(header[1])
    check_claim(path, count, 6)
    body = "".join(islice(lines, count)).encode()
    rows = parse_rows(body, " ", len(_COLUMNS) + 1, dtype=np.float64).to_numpy()
    if len(rows) < count:
        raise ValueError(f"a scan ends after {len(rows)} of {count} points")
    is_empty = (rows[:, :3] == 0).all(axis=1)
    # Some programs write no colour for an empty cell.
    width = max(3, int((~np.isnan(rows)).any(axis=0).sum()))
    if width not in (3, 4, 7, 10) or np.isnan(rows[~is_empty, :width]).any():
        raise ValueError(
            "its rows are not all x, y, z, intensity and perhaps a colour and a normal"
        )
    pose = np.loadtxt(header[6:])  # for row vectors: the translation is its last row
    points = np.where(is_empty[:, None], np.nan, rows[:, :3] @ pose[:3, :3] + pose[3, :3])
    values = [*points.T, *np.nan_to_num(rows[:, 3:width]).T]
    if width == len(_COLUMNS):
        values[-3:] = (rows[:, 7:10] @ pose[:3, :3]).T
    return dict(zip(_COLUMNS, values, strict=False))
