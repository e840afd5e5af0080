"""Large scans for timing, from copies of real ones side by side."""

from collections.abc import Sequence
from math import ceil, isqrt
from pathlib import Path

import laspy
import numpy as np


def write_mosaic(tiles: Sequence[Path], points: int, out: Path) -> None:
    """Lay the LAS tiles, which lie in one frame, in a square of so many points.

    Every other copy is mirrored, so that the ground has no steps.
    """
    scans = [laspy.read(path) for path in tiles]
    header = scans[0].header
    for scan in scans:
        scan.change_scaling(header.scales, header.offsets)
    records = np.concatenate([scan.points.array for scan in scans])
    copies = ceil(points / len(records))
    with laspy.open(out, "w", header=header) as writer:
        for number in range(copies):
            copy = records[: points - number * len(records)].copy()
            for axis, step in zip("XY", divmod(number, isqrt(copies - 1) + 1), strict=True):
                low, high = records[axis].min(), records[axis].max()
                values = low + high - copy[axis] if step % 2 else copy[axis]
                copy[axis] = values + step * (high - low + 1)
            writer.write_points(laspy.PackedPointRecord(copy, header.point_format))
