"""The commands on LAZ files of 5 and 50 million points, under a memory cap. It needs Linux.

Usage: python benchmarks/large_scan.py CHECKPOINT TILE… [--points N…] [--only COMMAND…]
The files are copies of the LAS tiles side by side. The checkpoint is one that labels such scans.
"""

import argparse
import os
import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from measure_command import measured
from mosaic import write_mosaic

CAP = 3_000_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("tiles", type=Path, nargs="+")
    parser.add_argument("--points", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--only", nargs="+", default=["predict", "outliers", "inspect"])
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))  # which the commands inherit
    # Apart from this process, since a child's peak memory starts at its parent's.
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as apart:
        os.environ["PCSSL_CACHE"] = str(Path(folder, "cache"))
        source, out = Path(folder, "scan.laz"), Path(folder, "out.laz")
        commands = {
            "predict": ["predict", args.checkpoint, source, "--out", out],
            "outliers": ["process", source, out, "--remove-outliers"],
            "normals": ["process", source, out, "--normals"],
            "voxels": ["process", source, out, "--voxel-size", 0.5],
            "denoise": ["process", source, out, "--denoise", "--noise", 0.05],
            "inspect": ["inspect", source, "--out", Path(folder, "page.html")],
        }
        for count in args.points:
            apart.submit(write_mosaic, args.tiles, count, source).result()
            for name in args.only:
                seconds, peak = measured(*commands[name], "--overwrite")
                print(f"{name}, {count:,} points: {seconds:.1f} s, peak {peak:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
