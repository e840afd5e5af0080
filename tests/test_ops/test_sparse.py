"""Voxels and sparse convolution, against dense `conv3d`, plain Python and spconv."""

from itertools import product

import numpy as np
import pytest
import torch
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError
from pcssl.models.backbones.sparse import NormalizedConv
from pcssl.ops.sparse.curves import hilbert_order, z_order
from pcssl.ops.sparse.rulebooks import submanifold_rulebook
from pcssl.runtime.devices import autocast

SIDE, SHIFT = 12, 6  # the dense volumes hold the cells from -6 to 5


def random_grid(seed):
    """Three clouds, from one voxel to a nearly full cube, on both sides of the origin."""
    rng = np.random.default_rng(seed)
    sizes = rng.permutation([1, rng.integers(2, 60), rng.integers(60, 900)])
    points = torch.tensor(rng.uniform(-3, 3, (sizes.sum(), 3)))
    return ops.voxelize(points, 1.0, [0, *sizes.cumsum()])[0]


def dense(features, grid, shift=SHIFT, side=SIDE):
    volume = features.new_zeros(len(grid.sizes), side, side, side, features.shape[1])
    places = (grid.cells[:, 0], *(grid.cells[:, 1:] + shift).T)
    return volume.index_put(places, features).permute(0, 4, 1, 2, 3)


def at_cells(volume, grid, shift=SHIFT):
    return volume.permute(0, 2, 3, 4, 1)[grid.cells[:, 0], *(grid.cells[:, 1:] + shift).T]


def inputs(seed, voxels, size):
    torch.manual_seed(seed)
    in_width, out_width = 1 + seed % 4, 2 + seed % 3
    shapes = (voxels, in_width), (out_width, size**3 * in_width)
    features, weight = (
        torch.randn(each, dtype=torch.double, requires_grad=True) for each in shapes
    )
    return features, weight, weight.view(out_width, size, size, size, -1).permute(0, 4, 1, 2, 3)


def assert_same_with_gradients(ours, theirs, given):
    torch.testing.assert_close(ours, theirs)
    direction = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(e, given, direction) for e in (ours, theirs)))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("size", [1, 3, 5])
def test_submanifold_convolution_is_conv3d_at_the_occupied_cells(seed, size):
    grid = random_grid(seed)
    features, weight, kernel = inputs(seed, len(grid), size)
    expected = at_cells(functional.conv3d(dense(features, grid), kernel, padding=size // 2), grid)
    ours = ops.submanifold_conv(features, weight, grid)
    assert_same_with_gradients(ours, expected, (features, weight))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (3, 3, 0), (3, 1, 1)]
)
def test_strided_and_transposed_convolution_are_conv3d_and_its_transpose(
    seed, size, stride, padding
):
    grid = random_grid(seed)
    coarse, rulebook = ops.strided_rulebook(grid, size, stride, padding)
    features, weight, kernel = inputs(seed, len(grid), size)
    volume = functional.conv3d(dense(features, grid), kernel, None, stride, padding)
    assert (volume != 0).any(dim=1).sum() == len(coarse)
    expected = at_cells(volume, coarse, SHIFT // stride)
    ours = ops.sparse_conv(features, weight, rulebook)
    assert_same_with_gradients(ours, expected, (features, weight))

    features, weight, kernel = inputs(seed, len(coarse), size)
    volume = dense(features, coarse, SHIFT // stride, SIDE // stride)
    volume = functional.conv_transpose3d(volume, kernel.transpose(0, 1), None, stride, padding)
    ours = ops.sparse_conv(features, weight, rulebook.transposed())
    assert_same_with_gradients(ours, at_cells(volume, grid), (features, weight))


@pytest.mark.parametrize("seed", range(4))
def test_numba_and_pytorch_build_the_same_tables_once(seed):
    grid, twin = random_grid(seed), random_grid(seed)
    book = submanifold_rulebook(grid, 3)

    def tables(grid):
        return submanifold_rulebook(grid, 3).forward, ops.strided_rulebook(grid)[1].backward

    with ops.use_torch_backend():
        expected = [table.rules for table in tables(twin)]
    torch.testing.assert_close([table.rules for table in tables(grid)], expected)
    assert submanifold_rulebook(grid, 3) is book


@pytest.mark.parametrize("seed", range(12))
def test_the_float32_kernels_agree_with_plain_pytorch_in_float64(seed):
    rng, grid = np.random.default_rng(seed), random_grid(seed)
    strided = ops.strided_rulebook(grid)[1]
    books = [submanifold_rulebook(grid, size) for size in (1, 3)] + [strided, strided.transposed()]
    book, (in_width, out_width) = books[seed % 4], rng.choice([1, 5, 16, 48, 117], 2)
    shapes = (len(book.reverse), in_width), (out_width, book.forward.rows.shape[1] * in_width)
    values = [torch.tensor(rng.normal(size=shape)) for shape in shapes]
    direction = torch.tensor(rng.normal(size=(len(book.forward), out_width)))

    def results(dtype, threads=1):
        torch.set_num_threads(threads)
        leaves = [value.to(dtype).requires_grad_() for value in values]
        out = ops.sparse_conv(*leaves, book)
        gradients = torch.autograd.grad(out, leaves, direction.to(dtype))
        torch.set_num_threads(1)
        return [result.double() for result in (out, *gradients)]

    single = results(torch.float32)
    torch.testing.assert_close(results(torch.float32, threads=3), single, atol=0, rtol=0)
    torch.testing.assert_close(single, results(torch.float64), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("width", [16, 20, 48])
def test_a_layer_gives_the_same_values_without_gradients(width):
    grid, layer = random_grid(width), NormalizedConv(width, width, 3)
    features, residual = torch.randn(2, len(grid), width)
    layer(3 * features + 1, grid)  # so that the statistics are not the identity
    torch.nn.init.normal_(layer.eval().norm.weight), torch.nn.init.normal_(layer.norm.bias)
    residual[0, 0] = torch.nan
    for settings in [(), (True,), (True, residual), (False, residual)]:
        expected = layer(features, grid, *settings)
        with torch.no_grad():
            torch.testing.assert_close(layer(features, grid, *settings), expected, equal_nan=True)


@pytest.mark.parametrize("size", [3, 5])
def test_the_values_are_those_of_spconv_on_one_thread(size):
    spconv = pytest.importorskip("spconv.pytorch")
    assert torch.get_num_threads() == 1
    grid = random_grid(size)
    features, weight = (each.detach().float() for each in inputs(3, len(grid), size)[:2])
    layer = spconv.SubMConv3d(features.shape[1], len(weight), size, bias=False)
    cells = (grid.cells - grid.cells.amin(dim=0)).int()
    with torch.no_grad():
        layer.weight.copy_(weight.view_as(layer.weight))
        theirs = layer(spconv.SparseConvTensor(features, cells, [SIDE] * 3, 3)).features
    ours = ops.submanifold_conv(features, weight, grid)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("widths", [(6, 32), (48, 20), (128, 96)])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2), (torch.float16, 2e-3)]
)
def test_on_a_gpu_convolutions_give_the_cpus_values_and_gradients(widths, dtype, tolerance):
    torch.manual_seed(0)
    grid, (narrow, wide) = ops.voxelize(torch.randn(2, 20_000, 3), 0.15)[0], widths
    shapes = [(wide, 125 * narrow), (narrow, 8 * wide), (wide, 8 * narrow), (narrow, 27 * wide)]
    tensors = [torch.randn(len(grid), narrow), *(torch.randn(s) / s[1] ** 0.5 for s in shapes)]

    def results(device, dtype):
        features, *weights = given = [each.to(device, copy=True) for each in tensors]
        own = ops.Grid(grid.cells.to(device), grid.sizes)
        for each in given:
            each.requires_grad_()
        with autocast(torch.device(device), dtype):
            book = ops.strided_rulebook(own)[1]
            down = ops.sparse_conv(
                ops.submanifold_conv(features, weights[0], own), weights[1], book
            )
            up = ops.sparse_conv(down, weights[2], book.transposed())
            out = ops.submanifold_conv(up, weights[3], own)
        return [each.cpu() for each in (out, *torch.autograd.grad(out, given, out))]

    found = results("cuda", dtype)
    for ours, expected in zip(found, results("cpu", torch.float32), strict=True):
        assert (ours - expected).norm() < 2 * tolerance * expected.norm()
    assert all(map(torch.equal, found, results("cuda", dtype)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("size", [0.02, 0.05, 0.3])
def test_on_a_gpu_rounded_points_fall_into_the_cpus_voxels_and_pool_repeatably(size):
    points = (5000 * torch.rand(2, 100_000, 3, generator=torch.manual_seed(0))).round() / 1000
    (grid, rows), (found, found_rows) = (ops.voxelize(x, size) for x in (points, points.cuda()))
    assert found.cells.cpu().equal(grid.cells) and found_rows.cpu().equal(rows)
    values = points.flatten(0, 1)
    first, second = (ops.grid_pool(values.cuda(), found_rows, len(grid)) for _ in range(2))
    assert first.equal(second)
    torch.testing.assert_close(first.cpu(), ops.grid_pool(values, rows, len(grid)))


@pytest.mark.parametrize("seed", range(4))
def test_voxels_and_pooling_follow_their_definitions(seed):
    rng = np.random.default_rng(seed)
    points, features = rng.normal(0, 1, (2, 80, 3)).astype("f4"), rng.normal(0, 1, (160, 2))
    points[1, 0] = 3e4  # a far outlier
    grid, rows = ops.voxelize(torch.tensor(points), 0.5)
    cells = [(b, *np.floor(points[b, n] / 0.5)) for b, n in product(range(2), range(80))]
    assert [tuple(each) for each in grid.cells.tolist()] == sorted(set(cells))
    assert [tuple(each) for each in grid.cells[rows].tolist()] == cells
    assert grid.sizes == (len(set(cells[:80])), len(set(cells[80:])))
    for reduce in ("mean", "max"):
        expected = [getattr(features[rows == row], reduce)(axis=0) for row in range(len(grid))]
        pooled = ops.grid_pool(torch.tensor(features), rows, len(grid), reduce)
        np.testing.assert_allclose(pooled, expected)
    coarse, parents = grid.coarser()
    assert coarse.cells[parents, 1:].equal((grid.cells[:, 1:] / 2).floor().long())


def test_a_span_that_cannot_be_numbered_is_refused():
    with pytest.raises(PcsslError, match="Raise the voxel size"):
        ops.voxelize(torch.tensor([[[0.0, 0, 0], [1e9, 1e9, 1e9]]]), 0.01)


@pytest.mark.parametrize("corner", [0, 40_000])
def test_the_curves_visit_each_cell_once_and_hilberts_in_single_steps(corner):
    cells = torch.tensor(list(product(range(8), repeat=3))) + corner
    bits = [
        sum(int(f"{value:b}", 8) << 2 - axis for axis, value in enumerate(c))
        for c in cells.tolist()
    ]
    assert z_order(cells).tolist() == bits
    codes, order = hilbert_order(cells).sort()
    assert (codes.diff() == 1).all() and (cells[order].diff(dim=0).abs().sum(dim=1) == 1).all()


def test_a_wall_hides_what_is_behind_it():
    wall = torch.tensor([[1, y / 100, z / 100] for y, z in product(range(-30, 30), repeat=2)])
    others = torch.tensor([[2.0, 0, 0], [2, 1.5, 0], [-2, 0, 0]])
    seen = ops.visible_from(torch.cat([others, wall]), torch.zeros(3))
    assert seen[:3].tolist() == [False, True, True] and seen[3:].all()
