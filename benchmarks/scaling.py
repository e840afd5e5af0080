"""How the ops' time and memory grow with 10 times the clouds, and 10 times the points.

Usage: python benchmarks/scaling.py DATA
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from contest import extra_memory, seconds
from speed import surfaces
from tabulate import tabulate
from torch import Tensor

from pcssl import ops

SIZES = {"3 × 8,192": (3, 8192), "30 × 8,192": (30, 8192), "3 × 81,920": (3, 81920)}


def chamfer(points: Tensor, other: Tensor) -> None:
    ops.chamfer_distance(points.clone().requires_grad_(), other).backward()


WORK: dict[str, Callable[[Tensor, Tensor], object]] = {
    "FPS → 512": lambda points, _: ops.farthest_point_sample(points, 512),
    "kNN of every point, k 16": lambda points, _: ops.knn(points, points, 16),
    "Ball query of 512, k 32": lambda points, _: ops.ball_query(points[:, :512], points, 0.05, 32),
    "Chamfer, backward": chamfer,
}


def main() -> None:
    torch.set_num_threads(1)
    first, second = (surfaces(Path(sys.argv[1]), 81920, seed) for seed in (0, 1))
    rows = []
    for name, op in WORK.items():
        row = {"Work": name}
        for title, (clouds, size) in SIZES.items():
            work = partial(op, *(each[:clouds, :size].contiguous() for each in (first, second)))
            time = min(seconds(work) for _ in range(3))
            row[title] = f"{1e3 * time:,.1f} ms, {extra_memory(work):.0f} MB"
        rows.append(row)
    print(tabulate(rows, "keys", "pipe"))


if __name__ == "__main__":
    main()
