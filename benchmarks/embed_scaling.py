"""The time and the peak memory of `pcssl embed` on 5,000 and on 50,000 generated PLY files."""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measure_command import measured

COUNTS = (5000, 50_000)
# In a process of its own, since a child's peak memory starts at its parent's.
WRITE = """
import sys, numpy as np
from pathlib import Path
from pcssl.io.ply import write_ply
from pcssl.structures import PointCloud
rng = np.random.default_rng(0)
for number in range(int(sys.argv[2])):
    with Path(sys.argv[1], f"{number}.ply").open("wb") as stream:
        write_ply(stream, PointCloud(rng.random((1024, 3))))
"""


def measure(checkpoint: str, count: int) -> tuple[float, float, float]:
    """Seconds, and the megabytes of the largest process and of the output."""
    with TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", WRITE, folder, str(count)], check=True)
        out = Path(folder, "out.npz")
        return *measured("embed", checkpoint, folder, "--out", out), out.stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    checkpoint = parser.parse_args().checkpoint
    few, many = results = [measure(checkpoint, count) for count in COUNTS]
    for count, (seconds, peak, output) in zip(COUNTS, results, strict=True):
        print(f"{count} files: {seconds:.1f} s, peak {peak:.0f} MB, output {output:.0f} MB")
    print(
        f"{many[0] / few[0]:.1f} times as long; {many[1] - few[1]:.0f} MB more memory for "
        f"{many[2] - few[2]:.0f} MB more output"
    )


if __name__ == "__main__":
    main()
