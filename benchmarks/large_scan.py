"""`pcssl predict` on LAS files of 1 and 10 million points in map coordinates.

Usage: python benchmarks/large_scan.py CHECKPOINT, of semantic_segmentation/quickstart.
The files hold generated rooms side by side. Each output must equal its input but for the labels
and the VLR that marks it as pcssl's output.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import laspy
import numpy as np
from measure_command import measured

COUNTS = (1_000_000, 10_000_000)
ON_MAP = np.array([512_000.0, 5_412_000.0, 250.0])
ROOMS, PITCH, IN_A_ROW = 25, 7.5, 25


def write(path: Path, count: int) -> None:
    """The true classes go into `user_data`."""
    from pcssl.datasets import ProceduralRooms

    made = ProceduralRooms(split="test")
    rooms = [made.read(row % ROOMS) for row in range(count // min(len(made.read(0)), 10_000) + 1)]
    places = (ON_MAP + PITCH * np.array([*divmod(n, IN_A_ROW), 0]) for n in range(len(rooms)))
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 0.001), ON_MAP
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["UTM zone 32N"]'))
    data = laspy.LasData(header)
    points = [room.points + place for room, place in zip(rooms, places, strict=True)]
    data.x, data.y, data.z = np.concatenate(points)[:count].T
    data.user_data = np.concatenate([room.fields["label"] for room in rooms])[:count]
    data.gps_time, data.intensity = np.arange(count) / 1e5, np.arange(count) % 4096
    data.write(path)


def compare(source: Path, out: Path) -> float:
    """The share of right labels."""
    expected, written = laspy.read(source), laspy.read(out)
    expected.classification = labels = written.classification
    (mark,) = written.vlrs.get_by_id("pcssl")
    expected.vlrs.append(mark)
    expected.write(source)
    if source.read_bytes() != out.read_bytes():
        sys.exit("The output differs from its input in more than the labels and the mark.")
    return float(np.mean(labels == expected.user_data))


def main() -> None:
    times = []
    # Apart from this process, since a child's peak memory starts at its parent's.
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as apart:
        for count in COUNTS:
            source, out = Path(folder, f"{count}.las"), Path(folder, f"{count}_labelled.las")
            apart.submit(write, source, count).result()
            seconds, peak = measured(
                "predict", sys.argv[1], source, "--out", out, "--no-confidence"
            )
            right = apart.submit(compare, source, out).result()
            print(f"{count:,} points: {seconds:.0f} s, peak {peak:,.0f} MB, {right:.1%} right")
            times.append(seconds)
    print(f"{times[1] / times[0]:.1f} times as long. Only the labels and the mark differ.")


if __name__ == "__main__":
    main()
