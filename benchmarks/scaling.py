"""How the time and memory of ops and steps grow with 10 times the clouds, and 10 times the points.

Usage: python benchmarks/scaling.py DATA
"""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from bench_steps import build, stage_of
from sample_clouds import surfaces
from tabulate import tabulate
from timing import extra_memory, seconds
from torch import Tensor

from pcssl import ops
from pcssl.datasets import ProceduralShapes
from pcssl.engine.optim.builder import build_optimizers
from pcssl.engine.runner.train_step import Stepper, StepSeed
from pcssl.runtime.batch_split import BatchSplit
from pcssl.runtime.memory import keep_freed_memory
from pcssl.structures import PointBatch

SIZES = {"3 × 8,192": (3, 8192), "30 × 8,192": (30, 8192), "3 × 81,920": (3, 81920)}


def chamfer(points: Tensor, other: Tensor) -> None:
    ops.chamfer_distance(points.clone().requires_grad_(), other).backward()


WORK: dict[str, Callable[[Tensor, Tensor], object]] = {
    "FPS → 512": lambda points, _: ops.farthest_point_sample(points, 512),
    "kNN of every point, k 16": lambda points, _: ops.knn(points, points, 16),
    "Ball query of 512, k 32": lambda points, _: ops.ball_query(points[:, :512], points, 0.05, 32),
    "Chamfer, backward": chamfer,
}


STEPS = {"Point-MAE": "point_mae/shapenet", "DGCNN": "classification/modelnet40_backbones"}
STEP_SIZES = {"2 × 1,024": (2, 1024), "20 × 1,024": (20, 1024), "2 × 10,240": (2, 10240)}


def step(name: str, points: Tensor) -> Callable[[], object]:
    """Of the recipe at the paper's size, on these clouds."""
    config = stage_of(STEPS[name], {"amp": "off"}, "DGCNN" if name == "DGCNN" else None)
    task, places = build(config["model"], ProceduralShapes(24)), tuple(range(len(points)))
    batch = replace(PointBatch.from_dense(points), indices=places, labels=torch.tensor(places) % 2)
    stepper = Stepper(task, build_optimizers(task, config, len(batch)), BatchSplit((len(batch),)))
    return lambda: dict(stepper.step(batch, StepSeed(0, 0, 0)))


def cost(work: Callable[[], object]) -> str:
    time = min(seconds(work) for _ in range(3))
    return f"{1e3 * time:,.1f} ms, {extra_memory(work):,.0f} MB"


def main() -> None:
    torch.set_num_threads(1)
    logging.disable(logging.INFO)
    keep_freed_memory()
    first, second = (surfaces(Path(sys.argv[1]), 81920, seed) for seed in (0, 1))
    rows = []
    for name, op in WORK.items():
        row = {"Work": name}
        for title, (clouds, size) in SIZES.items():
            work = partial(op, *(batch[:clouds, :size].contiguous() for batch in (first, second)))
            row[title] = cost(work)
        rows.append(row)
    print(tabulate(rows, "keys", "pipe"), end="\n\n")
    rows = [
        {"Step": name}
        | {title: cost(step(name, first[:b, :n])) for title, (b, n) in STEP_SIZES.items()}
        for name in STEPS
    ]
    print(tabulate(rows, "keys", "pipe"))


if __name__ == "__main__":
    main()
