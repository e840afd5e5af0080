"""Hand-made features of objects."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from pcssl.models.object_features import CHANNELS, WIDTHS, describe
from pcssl.ops.points import descriptors
from pcssl.structures import PointBatch


def blob(seed, count=300):
    rng = np.random.default_rng(seed)
    points = rng.random((count, 3)) ** (1, 2, 1.5) * (2.0, 0.9, 0.6)
    return np.c_[points, np.full(count, 1.7), np.full(count, count), rng.random((count, 4))]


def features(values):
    return describe(PointBatch.from_dense(torch.tensor(values)[None], CHANNELS), WIDTHS)


@pytest.mark.parametrize("seed", range(3))
def test_spreads_are_the_roots_of_the_covariances_eigenvalues(seed):
    points = Rotation.random(rng=seed).apply(blob(seed)[:, :3])
    expected = np.sqrt(np.linalg.eigvalsh(np.cov(points.T, bias=True)))[::-1]
    np.testing.assert_allclose(descriptors.spreads(torch.tensor(points).float()), expected, 1e-3)


@pytest.mark.parametrize("degrees", [0, 17, 45, 130])
def test_the_box_of_a_corner_that_a_sensor_saw_has_the_objects_sides(degrees):
    along, z = np.random.default_rng(0).random((2, 400))
    walls = np.r_[np.c_[4 * along, 0 * z, 1.5 * z][:250], np.c_[0 * z, 1.8 * along, 1.5 * z][250:]]
    points = Rotation.from_euler("z", degrees, degrees=True).apply(walls - walls.mean(axis=0))
    boxed, sides = descriptors.in_upright_box(torch.tensor(points).float()[None])
    np.testing.assert_allclose(sides[0], (4, 1.8, 1.5), atol=0.08)
    assert 0 <= boxed.min() < 1e-5 and 1 - 1e-5 < boxed.max() <= 1


@pytest.mark.parametrize("seed", range(4))
def test_only_the_heading_tells_how_an_object_is_turned_about_z_and_nothing_its_scale(seed):
    values = blob(seed)
    moved = values.copy()
    moved[:, :3] = 7 * Rotation.from_euler("z", 0.7 + seed).apply(values[:, :3]) + 3
    before, after = features(values), features(moved)
    for name, width in WIDTHS.items():
        assert before[name].shape == (1, width)
        assert torch.allclose(before[name], after[name], atol=2e-3) == (name != "heading"), name
    torch.testing.assert_close(before["size"], 1.7 * before["box"])


@pytest.mark.parametrize("scales", [(1, 0, 0), (1, 1, 0), (0, 0, 1), (0, 0, 0)])
def test_lines_planes_and_few_points_give_finite_features(scales):
    for count in (3, 200):
        values = blob(0, count)
        values[:, :3] *= scales
        assert all(group.isfinite().all() for group in features(values).values())
