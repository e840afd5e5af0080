"""Time pcssl and its peers, interleaved and on real clouds, after checking that they agree.

DATA holds modelnet40/train.npz, and under layouts/ KITTI's scans and ModelNet's meshes.
Generated clouds stand in for what it lacks.
"""

import argparse
import gc
import logging
import os
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import bench_ops
import bench_steps
import torch
from sample_clouds import objects, stacked, street, surfaces
from tabulate import tabulate
from timing import Comparison, run

from pcssl.datasets.subsets import limited
from pcssl.runtime.devices import default_device, training_dtype
from pcssl.runtime.memory import keep_freed_memory


def comparisons(data: Path | None, compiled: bool) -> dict[str, Callable[[], Comparison]]:
    shapes, device = objects(data), default_device()
    few = limited(shapes, 32)
    small = stacked([few[row].cloud.points for row in range(32)])
    large = street(data, 1_000_000)
    builders: dict[str, Callable[[], Comparison]] = {
        "FPS 32 × 1,024 → 64": partial(bench_ops.sampling, small, 64, 5),
        "FPS 32 × 8,192 → 1,024": lambda: bench_ops.sampling(surfaces(data, 8192), 1024, 4),
        "kNN 32 × (64 in 1,024), k 32": partial(
            bench_ops.neighbors, small[:, :64].contiguous(), small, 32, 3
        ),
        "Chamfer 32 × 2,048², backward": lambda: bench_ops.chamfer(
            surfaces(data, 2048), surfaces(data, 2048, seed=1).roll(1, 0), 10
        ),
    }
    if device.type == "cpu":
        builders["FPS 1,000,000 → 10,000"] = partial(bench_ops.sampling, large, 10_000, 1)
        builders["kNN among 1,000,000, k 16"] = partial(bench_ops.neighbors, large, large, 16, 1)
    reduced = training_dtype("auto", device) != torch.float32
    # The batch on a CPU and on a GPU, then the CPU's goal in float32.
    for title, build, sizes, goal in (
        ("Point-MAE", bench_steps.point_mae, (32, 128), 1.4),
        ("DGCNN", bench_steps.dgcnn, (8, 32), 3),
        ("PointSD II", bench_steps.pointsd, (16, 64), 2.2),
    ):
        size = sizes[device.type == "cuda"]
        for amp in ["off", "auto"][: 1 + reduced]:
            if compiled and reduced and amp == "off":
                continue
            name = f"{title} step, batch {size}" + (", mixed precision" if amp == "auto" else "")
            goals = {("cpu", "off"): goal, ("cuda", "auto"): 3}
            settings = {"amp": amp, "compile": compiled, "cuda_graphs": True}
            builders[f"{name}, compiled" if compiled else name] = partial(
                build, shapes, settings, size, goals.get((device.type, amp))
            )
    return builders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument(
        "--compile", action="store_true", help="our steps, in the default precision"
    )
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the rows' names")
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, os.cpu_count() or 1}))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    keep_freed_memory()
    logging.disable(logging.INFO)
    rows: dict[int, list[dict[str, str]]] = {threads: [] for threads in args.threads}
    failed = []
    for name, build in comparisons(args.data, args.compile).items():
        if any(part in name for part in args.only):
            torch.set_num_threads(max(args.threads))
            try:
                comparison = build()
            except AssertionError:  # the results differ, which concerns only this row
                traceback.print_exc()
                failed.append(name)
                continue
            for threads in args.threads:
                torch.set_num_threads(threads)
                rows[threads].append({"Work": name, **run(comparison, args.rounds)})
                print(*rows[threads][-1].values(), sep=" | ", file=sys.stderr)
            del comparison
            gc.collect()
    for threads, table in rows.items():
        print(f"\n{default_device().type}, threads: {threads}\n")
        print(tabulate(table, "keys", "pipe", disable_numparse=True))
    if failed:
        sys.exit(f"Not timed, as the results differ: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
