"""The ground, hand-made features and smoothing, against plain NumPy."""

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree
from terrain import GROUND, HOUSE, hills, tile

from pcssl import ops
from pcssl.ops.terrain.features import feature_count, neighborhood_features, point_features
from pcssl.ops.terrain.ground import heights_above_ground


@pytest.mark.parametrize("seed", range(3))
def test_heights_are_above_the_true_ground_under_houses_and_despite_low_noise(seed):
    points, codes = tile(seed)
    true = points[:, 2] - hills(points[:, :2])
    noise = points[:12] - (0, 0, 25)
    found = heights_above_ground(np.r_[points, noise] - 30, 0.7)[: len(points), -1]
    errors = np.abs(found - true)
    assert np.percentile(errors[codes == GROUND], 95) < 0.15
    assert errors[codes == HOUSE].max() < 1


def _terrain_with(raised):
    rng = np.random.default_rng(0)
    xy = rng.uniform(-100, 100, (60_000, 2))
    is_raised = raised(*xy.T)
    z = 8 * is_raised + 0.1 * xy[:, 0] + rng.normal(0, 0.03, len(xy))
    return heights_above_ground(np.c_[xy, z], 0.5)[:, -1], is_raised


@pytest.mark.parametrize("left", [-60, -200], ids=["whole", "cut by the tile"])
def test_a_warehouse_far_wider_than_any_cell_is_not_ground(left):
    heights, is_roof = _terrain_with(lambda x, y: (left < x) & (x < 40) & (abs(y) < 45))
    assert np.percentile(np.abs(heights - 8 * is_roof), 99) < 0.5


@pytest.mark.parametrize(
    "raised",
    [lambda x, y: x > 0, lambda x, y: abs(x) > 10, lambda x, y: np.hypot(x - 20, y) > 30],
    ids=["cliff", "canal", "pit"],
)
def test_land_above_a_drop_is_ground(raised):
    heights, is_raised = _terrain_with(raised)
    assert np.median(np.abs(heights[is_raised])) < 0.1


@pytest.mark.parametrize("slope", [(0.2, 0), (-0.5, 0.4)])
def test_a_slope_changes_no_height(slope):
    points = tile(0)[0] - 30
    sloped = points + np.outer(points[:, :2] @ slope, (0, 0, 1))
    change = heights_above_ground(sloped, 0.7) - heights_above_ground(points, 0.7)
    assert np.abs(change[:, 1:]).mean(axis=0).max() < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_a_millimetre_of_noise_moves_no_level_of_the_ground_by_more(seed):
    points = tile(seed)[0] - 30
    first = heights_above_ground(points, 0.7)
    for noise in np.random.default_rng(seed).uniform(-1e-3, 1e-3, (10, *points.shape)):
        change = heights_above_ground(points + noise, 0.7) - first
        assert np.median(np.abs(change), axis=0).max() < 0.002


@pytest.mark.parametrize(
    "points",
    [np.zeros((1, 3)), np.zeros((50, 3)), np.outer(np.arange(90.0), (1, 0, 0)), np.eye(3) * 1e5],
)
def test_degenerate_clouds_give_finite_values(points):
    assert np.isfinite(heights_above_ground(points, 0.5)).all()
    features = point_features(points, 0.5)
    assert features.shape == (len(points), feature_count(0)) and np.isfinite(features).all()


def test_the_shape_of_neighbourhoods_equals_an_eigendecomposition():
    values = np.random.default_rng(0).normal(size=(300, 4)) * (3, 2, 0.5, 1)
    near = values[cKDTree(values[:, :3]).query(values[:, :3], 12)[1]]
    variances, axes = np.linalg.eigh([np.cov(rows[:, :3].T, bias=True) for rows in near])
    low, middle, high = np.sqrt(variances).T
    z = near[..., 2]
    shape = [(high - middle) / high, (middle - low) / high, low / high, high, low]
    rest = [
        *np.abs(axes[:, 2, ::2]).T,
        np.ptp(z, axis=1),
        z.std(1),
        z.mean(1),
        near[..., 3].mean(1),
    ]
    np.testing.assert_allclose(neighborhood_features(values, 12).T, shape + rest, atol=1e-4)


def test_features_do_not_depend_on_the_unit():
    points = tile(1, 2000)[0] - 30
    np.testing.assert_allclose(point_features(points * 4, 4.0), point_features(points, 1.0))


def test_smoothing_equals_powers_of_the_weight_matrix_within_each_cloud():
    rng = np.random.default_rng(0)
    points, guide, values = (rng.normal(size=(70, n)).astype("f4") for n in (3, 2, 4))
    expected = []
    for rows in (slice(0, 30), slice(30, 70)):
        near, own = cKDTree(points[rows]).query(points[rows], 5)[1], guide[rows]
        matrix = np.zeros((len(own), len(own)))
        np.put_along_axis(matrix, near, np.exp(-((own[near] - own[:, None]) ** 2).sum(2) / 2), 1)
        expected.append(np.linalg.matrix_power(matrix / matrix.sum(1)[:, None], 3) @ values[rows])
    tensors = map(torch.from_numpy, (values, points, guide))
    smooth = ops.smooth_bilateral(*tensors, [0, 30, 70], steps=3, k=5)
    np.testing.assert_allclose(smooth, np.concatenate(expected), atol=1e-5)
