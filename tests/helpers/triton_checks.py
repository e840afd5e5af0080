"""Run as a script: the Triton kernels without a GPU, `interpreted` or `compiled` ahead of time.

Triton chooses between the two when it is imported.
"""

import sys
import warnings

import numpy as np
import torch
import triton
from op_inputs import KINDS, ragged
from scipy.optimize import linear_sum_assignment
from sklearn.ensemble import ExtraTreesClassifier
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import mangle_type

from pcssl import ops
from pcssl.models import forest
from pcssl.ops.kernels import triton_graphs, triton_kernels, triton_sparse, triton_trees
from pcssl.ops.points import assignment, ball_query, edges, neighbors, sampling
from pcssl.ops.points.neighbor_search import triton_search
from pcssl.ops.rendering.rasterize import _draw_triton
from pcssl.ops.sparse import rulebooks
from pcssl.ops.sparse.fused_conv import fused_conv, fused_conv_works
from pcssl.ops.sparse.tables import Table
from pcssl.ops.sparse.voxels import cell_keys

SHARED_MEMORY = 99 << 10  # bytes that a program may have on the GeForce cards since Ampere


def interpreted():
    """Through the functions that CUDA tensors reach, with their own checks on first use."""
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


def graphs(device="cpu"):
    """Neighbours among features, pooling over them, matching, and a forest's votes."""
    generator = torch.manual_seed(0)
    for size, k in ((3, 5), (70, 20)):
        values = torch.randn(2, 4, size, generator=generator).to(device)
        assert neighbors._largest_triton(values, k).equal(neighbors._largest_torch(values, k))
    spoiled = torch.tensor([[[torch.nan, -torch.inf, -torch.nan, torch.inf, 0]]], device=device)
    assert sorted(neighbors._largest_triton(spoiled, 5).flatten().tolist()) == [0, 1, 2, 3, 4]

    values = torch.randn(37, 70, generator=generator).to(device).requires_grad_()
    rows = torch.rand(37, 37, generator=generator).argsort(dim=1)[:, :5].to(device)
    with torch.enable_grad():
        found, expected = edges._pool(values, rows)[:2], (values[rows].sum(1), values[rows].amax(1))
        gradients = [torch.autograd.grad(each, values, expected) for each in (found, expected)]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]))

    for shape in ((1, 1), (5, 40), (24, 24), *([(512, 512), (30, 2000)] * (device != "cpu"))):
        costs = torch.rand(3, *shape, generator=generator)
        costs[1], costs[2] = (3 * costs[1]).round(), 1e6 * costs[2, :1] - 5  # ties, and equal rows
        chosen = assignment._assign_triton(costs.to(device)).cpu()
        for problem, columns in zip(costs.double(), chosen, strict=True):
            assert len(columns.unique()) == len(problem)
            least = problem[linear_sum_assignment(problem)].sum()
            torch.testing.assert_close(problem[range(len(problem)), columns].sum(), least)

    inputs, labels = np.random.default_rng(0).random((45, 4), np.float32), np.arange(45) % 3
    fitted, model = ExtraTreesClassifier(4).fit(inputs[:30], labels[:30]), forest.Forest(4, 3)
    model.copy_trees(fitted)
    arrays = [array.to(device) for array in model.arrays.values()]
    votes = forest._count_votes_triton(torch.tensor(inputs, device=device), *arrays).cpu()
    np.testing.assert_allclose(votes / (4 * 255), fitted.predict_proba(inputs), atol=1e-6)


def sparse():
    """Tables, and convolutions with their gradients, against the loop over taps."""
    torch.manual_seed(0)
    grid = ops.voxelize(torch.randn(2, 90, 3), 0.7)[0]
    keys, (_, along_x, along_y, _) = cell_keys(grid.cells, 1)
    columns = torch.tensor([x * along_x + y * along_y - 1 for x in (-1, 0, 1) for y in (-1, 0, 1)])
    same, strided = rulebooks.submanifold_rulebook(grid, 3), ops.strided_rulebook(grid)[1]
    assert rulebooks._table_triton(keys, columns, 3).equal(same.forward.rows)
    triton_sparse._PAIRS_PER_PROGRAM = 16
    for book, in_width, out_width in (
        (same, 5, 20),
        (strided, 48, 80),
        (strided.transposed(), 16, 3),
    ):
        features = torch.randn(len(book.reverse), in_width, requires_grad=True)
        weight = torch.randn(out_width, book.forward.rows.shape[1], in_width, requires_grad=True)
        with torch.enable_grad():
            assert fused_conv_works(features, weight)
            outs = (
                fused_conv(features, weight, book),
                ops.sparse_conv(features, weight.flatten(1), book),
            )
            found, expected = ((o, *torch.autograd.grad(o, (features, weight), o)) for o in outs)
        assert all((a - b).norm() < 1e-5 * b.norm() for a, b in zip(found, expected, strict=True))


def compile_launches():
    """Compile each kernel as its launcher would for a GPU, in place of running it."""

    def run(kernel, *arguments, grid, warmup, **options):
        given = dict(zip(kernel.arg_names, arguments, strict=False))
        given |= {name: options.pop(name) for name in kernel.arg_names if name in options}
        signature, fixed, aligned = {}, {}, {}
        for place, (parameter, value) in enumerate(zip(kernel.params, given.values(), strict=True)):
            is_special = not parameter.do_not_specialize and isinstance(value, int)
            if parameter.is_constexpr or (is_special and value == 1):
                signature[parameter.name], fixed[parameter.name] = "constexpr", value
                continue
            signature[parameter.name] = "i32" if isinstance(value, int) else mangle_type(value)
            if not isinstance(value, int) or (is_special and value % 16 == 0):
                aligned[place,] = [["tt.divisibility", 16]]
        for capability in (80, 90):
            source = triton.compiler.ASTSource(kernel, signature, fixed, aligned)
            built = triton.compile(source, GPUTarget("cuda", capability, 32), options)
            assert built.asm["cubin"] and built.metadata.shared <= SHARED_MEMORY, (
                built.metadata.shared
            )

    triton.JITFunction.run = run
    rows = torch.zeros(4, 20, dtype=torch.long)
    triton_graphs.largest_in_rows(torch.zeros(2, 2, 1000), 20)
    pooled = triton_graphs.sum_and_max(torch.zeros(4, 64), rows)
    triton_graphs.sum_and_max_gradient(*pooled, rows)
    triton_graphs.assign(torch.zeros(1, 1, 512))
    triton_trees.count_votes(torch.zeros(1, 4), *forest.Forest(4, 9).arrays.values())
    triton_sparse.neighbor_table(rows[0], rows[0, :9], 3)
    table = Table(rows.int())
    for dtype in (torch.float32, torch.bfloat16):
        features, weight = torch.zeros(4, 256, dtype=dtype), torch.zeros(256, 20, 256, dtype=dtype)
        triton_sparse.convolve(features, weight, table.tiles, 4, False)
        triton_sparse.convolve(features, weight.transpose(0, 2), table.tiles, 4, True)
        triton_sparse.weight_gradient(features, features, table.pairs)


if __name__ == "__main__":
    checks = {
        "interpreted": (interpreted, graphs, sparse),
        "compiled": (compiled, compile_launches),
    }
    warnings.filterwarnings("error", "pcssl's Triton kernel")
    with torch.no_grad():
        for check in checks[sys.argv[1]]:
            check()
