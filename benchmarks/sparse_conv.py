"""A submanifold convolution on a room, tables included: built in, against spconv.

Usage: python benchmarks/sparse_conv.py [SCAN]. Without a scan, the room is a generated one.
It runs on the CPU, where spconv has no backward pass and needs one thread.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # spconv has an OpenMP of its own, which torch does not set
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import sys
from functools import partial

import torch
from spconv.pytorch import SparseConvTensor, SubMConv3d
from tabulate import tabulate
from timing import OURS, Comparison, run
from torch import Tensor

from pcssl import io, ops
from pcssl.datasets import ProceduralRooms
from pcssl.runtime.memory import keep_freed_memory

VOXEL_SIZE = 0.02


def ours(layer: SubMConv3d, features: Tensor, grid: ops.Grid) -> Tensor:
    return ops.submanifold_conv(features, layer.weight.flatten(1), ops.Grid(grid.cells, grid.sizes))


def theirs(layer: SubMConv3d, features: Tensor, grid: ops.Grid) -> Tensor:
    cells = grid.cells - grid.cells.amin(dim=0)
    extent = (cells[:, 1:].amax(dim=0) + 3).tolist()
    return layer(SparseConvTensor(features, cells.int(), extent, 1)).features


@torch.no_grad()
def main() -> None:
    keep_freed_memory()
    cloud = io.read(sys.argv[1]) if sys.argv[1:] else ProceduralRooms(num_points=150_000).read(0)
    grid, _ = ops.voxelize(torch.tensor(cloud.points[None]), VOXEL_SIZE)
    rows = []
    for width in (32, 96):
        inputs = SubMConv3d(width, width, 3, bias=False).eval(), torch.randn(len(grid), width), grid
        assert (ours(*inputs) - theirs(*inputs)).norm() < 1e-5 * theirs(*inputs).norm()
        comparison = Comparison(
            {OURS: partial(ours, *inputs), "spconv": partial(theirs, *inputs)}, 1
        )
        rows.append({"Work": f"{len(grid):,} voxels, 3³, {width} → {width}", **run(comparison, 5)})
    print(tabulate(rows, "keys", "pipe", disable_numparse=True))


if __name__ == "__main__":
    main()
