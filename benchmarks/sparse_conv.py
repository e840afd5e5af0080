"""A submanifold convolution on a room, tables included: built in, against spconv.

Usage: python benchmarks/sparse_conv.py [SCAN]. Without a scan, the room is a generated one.
On a GPU the backward pass is timed too. On the CPU spconv has none, and needs one thread.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # spconv has an OpenMP of its own, which torch does not set

import sys
from functools import partial

import torch
from tabulate import tabulate
from timing import OURS, Comparison, run
from torch import Tensor

from pcssl import io, ops
from pcssl.datasets import ProceduralRooms
from pcssl.ops.sparse.rulebooks import submanifold_rulebook
from pcssl.ops.sparse.spconv_backend import spconv_convolution
from pcssl.runtime.devices import default_device
from pcssl.runtime.memory import keep_freed_memory

VOXEL_SIZE = 0.02


def convolve(back_end: str, grid: ops.Grid, features: Tensor, weight: Tensor) -> list[Tensor]:
    fresh = ops.Grid(grid.cells, grid.sizes)
    if back_end == OURS:
        out = ops.sparse_conv(features, weight, submanifold_rulebook(fresh, 3))
    else:
        out = spconv_convolution(features, weight, fresh, 3)
    return [out, *(torch.autograd.grad(out, (features, weight), out) if out.is_cuda else ())]


def main() -> None:
    keep_freed_memory()
    device = default_device()
    cloud = io.read(sys.argv[1]) if sys.argv[1:] else ProceduralRooms(num_points=150_000).read(0)
    grid, _ = ops.voxelize(torch.tensor(cloud.points[None]).to(device), VOXEL_SIZE)
    rows = []
    for width in (32, 96):
        inputs = [
            torch.randn(shape, device=device, requires_grad=device.type == "cuda")
            for shape in ((len(grid), width), (width, 27 * width))
        ]
        implementations = {
            name: partial(convolve, name, grid, *inputs) for name in (OURS, "spconv")
        }
        for ours, theirs in zip(*(work() for work in implementations.values()), strict=True):
            assert (ours - theirs).norm() < (2e-3 if ours.is_cuda else 1e-5) * theirs.norm()
        title = f"{len(grid):,} voxels, 3³, {width} → {width}"
        goal = 1 if device.type == "cpu" else None
        rows.append({"Work": title, **run(Comparison(implementations, goal), 5)})
    print(tabulate(rows, "keys", "pipe", disable_numparse=True))


if __name__ == "__main__":
    main()
