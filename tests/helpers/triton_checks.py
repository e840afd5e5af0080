"""Run as a script: the Triton kernels without a GPU, `interpreted` or `compiled` ahead of time.

Triton chooses between the two when it is imported.
"""

import sys
import warnings

import numpy as np
import torch
import triton
from op_inputs import KINDS, ragged
from triton.backends.compiler import GPUTarget

from pcssl import ops
from pcssl.ops.kernels import triton_kernels
from pcssl.ops.points import ball_query, neighbors, sampling
from pcssl.ops.points.neighbor_search import triton_search
from pcssl.ops.rendering.rasterize import _draw_triton


def interpreted():
    """Through the functions that CUDA tensors reach, with their own checks on first use."""
    warnings.filterwarnings("error", "pcssl's Triton kernel")
    triton_kernels.MAX_IN_REGISTERS = 128
    knn = triton_search("knn", neighbors._search_torch)
    in_balls = triton_search("ball_query", ball_query._query_torch)
    for seed, kind in enumerate(KINDS):
        rng = np.random.default_rng(seed)
        query, query_offsets = ragged(rng, kind, [1, 18, 4])
        for longest in (100, 290):
            points, offsets = ragged(rng, kind, rng.permutation([1, 9, longest]))
            start = offsets.diff() // 2
            with ops.use_torch_backend():
                expected = ops.farthest_point_sample(points, 12, start, offsets)
            found = sampling._sample_triton(points, offsets, start, 12, longest)
            assert (found + offsets[:-1, None]).equal(expected)
        firsts = offsets[:-1].repeat_interleave(query_offsets.diff())[:, None]
        for k in (1, 5, 16):
            with ops.use_torch_backend():
                nearest = ops.knn_indices(query, points, k, query_offsets, offsets)
                within = ops.ball_query(query, points, 0.5, k, query_offsets, offsets)
            given = (query, query_offsets, points, offsets, k, 18)
            assert (knn(*given) + firsts).equal(nearest)
            assert (in_balls(*given, 0.25) + firsts).equal(within)
        # Some lie outside the picture, and some have no radius.
        splats = torch.cat([6 + 5 * points[:, :2], points[:, 2:], 2 * points[:, :2]], dim=1)
        drawn = _draw_triton(splats, offsets, 13), ops.rasterize(splats, offsets, 13)
        torch.testing.assert_close(*drawn, rtol=0, atol=0)


def compiled():
    kinds = dict(points="*fp32", query="*fp32", scratch="*i32", squared_radius="fp32")
    kinds |= dict.fromkeys(["offsets", "query_offsets", "start", "out", "winner"], "*i64")
    kinds |= dict(splats="*fp32", depth="*fp32")
    sizes = dict(SIZE=4096, SLOTS=32, QUERIES=triton_kernels.QUERIES, TILE=triton_kernels.TILE)
    sizes |= dict(SIDE=triton_kernels.SIDE, SPLATS=triton_kernels.SPLATS)
    searches = ("nearest_one", "nearest_many", "in_balls")
    for name in ("sample_in_registers", "sample_in_tiles", *searches, "nearest_splats"):
        kernel = getattr(triton_kernels, name)
        # Triton makes a constant of any whole number that is 1.
        for capability, ones in ((80, {}), (90, {}), (90, dict(programs=1, count=1, across=1))):
            fixed = {key: value for key, value in (sizes | ones).items() if key in kernel.arg_names}
            signature = {
                key: "constexpr" if key in fixed else kinds.get(key, "i32")
                for key in kernel.arg_names
            }
            built = triton.compile(
                triton.compiler.ASTSource(kernel, signature, fixed),
                GPUTarget("cuda", capability, 32),
                triton_kernels.OPTIONS | {"num_warps": 16 if "SIZE" in fixed else 4},
            )
            assert built.asm["cubin"] and "fma.rn.f32" not in built.asm["ptx"]


if __name__ == "__main__":
    with torch.no_grad():
        {"interpreted": interpreted, "compiled": compiled}[sys.argv[1]]()
