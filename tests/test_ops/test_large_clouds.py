"""The kernels for single clouds against NumPy and SciPy, in memory and on disk."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree
from shapes import cube, sphere
from terrain import tile

from pcssl import ops
from pcssl.ops.filtering import graphs
from pcssl.ops.filtering.planes import Planes
from pcssl.ops.points.cells import cells_of, lowest_in_cells
from pcssl.ops.points.kd_tree import nearest_rows
from pcssl.ops.points.squares import PlanSquares
from pcssl.ops.terrain.ground import heights_above_ground
from pcssl.runtime import spill


def awkward(seed):
    """On a map and rounded, with repeats, a dense clump and perhaps a stray at the origin."""
    rng = np.random.default_rng(seed)
    wide, clump = rng.uniform(0, 20, (rng.integers(1, 900), 3)), rng.normal(5, 0.02, (300, 3))
    points = np.r_[wide, clump, wide[::7]].round(seed % 3 + 1) + np.array([5e5, 5e6, 200])
    return rng.permutation(np.r_[points, np.zeros((seed % 2, 3))])


@pytest.fixture(params=["memory", "disk"])
def anywhere(request):
    if request.param == "disk":
        request.getfixturevalue("on_disk")


@pytest.mark.parametrize("seed", range(6))
def test_distinct_rows_and_cells_are_those_of_numpy(anywhere, seed):
    points = awkward(seed)
    unique, inverse = graphs.distinct(points)
    assert_array_equal(unique[inverse], points)
    assert len(unique) == len(np.unique(points, axis=0))
    assert_array_equal(graphs.distinct(points[::-1])[0], unique)
    for side in (1e-7, 0.3, 50):
        cells = np.floor(points / side)
        expected = np.unique(cells, axis=0, return_index=True, return_inverse=True)[1:]
        np.testing.assert_equal(cells_of(points, side, np.zeros(3)), expected)


@pytest.mark.parametrize("seed", range(6))
def test_the_tree_finds_the_distances_of_scipys(anywhere, seed):
    points, k = awkward(seed), (1, 7, 17)[seed % 3]
    for query in (points, points[::2] + 0.01):
        found = np.linalg.norm(points[nearest_rows(query, points, k)] - query[:, None], axis=2)
        assert_allclose(found, KDTree(points).query(query, range(1, k + 1))[0], rtol=1e-6)


@pytest.mark.parametrize("share", [0, 0.03, 0.5])
def test_the_low_row_of_each_cell(share):
    rng = np.random.default_rng(0)
    values, cells = rng.integers(20, size=2000).astype(float), rng.integers(9, size=2000)
    members = [np.flatnonzero(cells == cell) for cell in range(9)]
    expected = [
        rows[values[rows].argsort(kind="stable")][int(share * len(rows))] for rows in members
    ]
    assert lowest_in_cells(values, cells, share).tolist() == expected


@pytest.mark.parametrize("sides", [(1, 1, 1), (1, 1, 1e-5), (1, 1e-4, 0), (1, 0, 0), (0, 0, 0)])
def test_planes_have_the_eigenvalues_of_lapack_and_axes_that_go_with_them(sides):
    rng = np.random.default_rng(0)
    patches = rng.normal(size=(500, 12, 3)) * sides @ np.linalg.qr(rng.normal(size=(500, 3, 3)))[0]
    patches[0] = np.r_[np.eye(3), -np.eye(3), np.eye(3), -np.eye(3)] * sides  # equal eigenvalues
    weights = rng.uniform(0.5, 1, (500, 12)).round()[:, :1].repeat(12, axis=1) + 1
    weights[1:] = rng.uniform(0.1, 1, (499, 12))
    planes = Planes.fit(patches.reshape(-1, 3), np.arange(6000).reshape(500, 12), weights)
    matrices = np.array(
        [np.cov(p.T, aweights=w, ddof=0) for p, w in zip(patches, weights, strict=True)]
    )
    assert_allclose(planes.variances, np.linalg.eigvalsh(matrices), atol=1e-12)
    assert_allclose(planes.axes.mT @ planes.axes - np.eye(3), 0, atol=1e-9)
    assert_allclose(matrices @ planes.axes, planes.axes * planes.variances[:, None], atol=1e-9)


@pytest.mark.parametrize("k", [7, 16])
def test_outliers_are_those_of_the_plain_formula(anywhere, k):
    rng = np.random.default_rng(k)
    points = np.r_[sphere(2500), rng.uniform(-2, 2, (300, 3))]
    distances, rows = KDTree(points).query(points, k + 1)
    spacing = distances.mean(axis=1)
    usual = np.median(spacing[rows], axis=1)
    nearby = usual.clip(min=np.median(spacing))
    for _ in range(12):
        nearby = (nearby[rows] + 0.05 * distances).min(axis=1)
    across, along, _ = np.linalg.eigvalsh([np.cov(patch.T) for patch in points[rows]]).T
    expected = (spacing > 3 * usual) | ((spacing > 3 * nearby) & (across > 0.02 * along))
    assert_array_equal(ops.find_outliers(points, k=k), expected)
    assert 200 < expected.sum() < 320


@pytest.mark.parametrize("seed", range(4))
def test_a_voxel_keeps_the_point_nearest_to_its_mean(anywhere, seed):
    points = np.random.default_rng(seed).normal(size=(1500, 3))
    kept = ops.voxel_downsample(points, 0.7)
    cells = np.unique(np.floor((points - points.min(0)) / 0.7), axis=0, return_inverse=True)[1]
    assert sorted(cells[kept]) == list(range(cells.max() + 1))
    for row in kept:
        members = points[cells == cells[row]]
        least = np.linalg.norm(members - members.mean(0), axis=1).min()
        assert np.linalg.norm(points[row] - members.mean(0)) == pytest.approx(least)


STEPS = {
    "normals": ops.oriented_normals,
    "unoriented": ops.unoriented_normals,
    "ground": lambda points: heights_above_ground(points, 0.5),
    "denoise": lambda points: ops.denoise(points, noise=0.02),
    "low_pass": ops.low_pass,
    **{
        method: lambda points, method=method: ops.downsample(points, 700, method)
        for method in ("voxel", "uniform", "farthest", "contour")
    },
}


@pytest.mark.parametrize("name", STEPS)
def test_on_disk_a_step_gives_the_same_bits(request, name):
    points = tile(0, 3000)[0]
    expected = STEPS[name](points)
    request.getfixturevalue("on_disk")
    assert_array_equal(STEPS[name](points), expected)


@pytest.mark.parametrize("step", [ops.denoise, ops.low_pass, ops.high_pass])
def test_blocks_leave_no_seams(monkeypatch, step):
    points = cube(30_000) + np.random.default_rng(0).normal(0, 0.004, (30_000, 3))
    settings = {"noise": 0.004} if step is ops.denoise else {"cutoff": 1.0}
    whole = step(points, **settings)
    monkeypatch.setattr(graphs, "BLOCK_POINTS", 16_000)
    effect = np.abs(whole - points if whole.ndim == 2 else whole).max()
    assert np.abs(step(points, **settings) - whole).max() < 0.03 * effect


def test_squares_and_blocks_hold_each_point_once(anywhere):
    points = awkward(1)
    grid = PlanSquares(points, 3.0, np.array([0.5, 0.25]))
    blocks = grid.blocks(400)
    rows = [np.concatenate([grid.rows(place) for place in block]) for block in blocks]
    assert sorted(np.concatenate(rows)) == list(range(len(points))) and len(blocks) > 3
    for block, inside in zip(blocks, rows, strict=True):
        near = KDTree(points[inside, :2]).query(points[:, :2], p=np.inf)[0] <= 4
        assert set(np.flatnonzero(near)) <= {*inside, *grid.rows_around(block, 4)}


def test_smoothing_agrees_with_plain_pytorch():
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.rand(700, width, generator=generator) for width in (11, 3, 9)]
    with ops.use_torch_backend():
        expected = ops.smooth_bilateral(*inputs, [0, 300, 700], 3)
    torch.testing.assert_close(ops.smooth_bilateral(*inputs, [0, 300, 700], 3), expected)


def test_arrays_on_disk_behave_as_numpys(on_disk):
    rng = np.random.default_rng(0)
    values, rows = rng.integers(9, size=(1234, 3)), rng.integers(1234, size=999)
    assert spill.take(values, rows).base is not None
    assert_array_equal(spill.take(values, rows), values[rows])
    assert_array_equal(spill.every(values, 7), values[::7])
    assert_array_equal(spill.rows_where(values[:, 0] > 1), np.flatnonzero(values[:, 0] > 1))
    assert_array_equal(spill.joined([values, values[:5]]), np.r_[values, values[:5]])
    assert_array_equal(spill.bounds(values), [values.min(0), values.max(0)])
    assert_array_equal(spill.value_counts(rows), np.unique(rows, return_counts=True))
