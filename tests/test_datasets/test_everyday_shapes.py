"""The generated objects of many kinds, and the surfaces that they are made of."""

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from pcssl.datasets import EverydayShapes
from pcssl.datasets.procedural.everyday import parts
from pcssl.datasets.procedural.everyday.dataset import _scan
from pcssl.datasets.procedural.surfaces import sample_surfaces


def drawn(shape, count=4000):
    return sample_surfaces(shape, count, np.random.default_rng(0))[0]


def test_every_kind_gives_varied_finite_shapes_that_follow_from_their_index():
    shapes, again = (EverydayShapes(train_size=57 * 8, num_points=64) for _ in range(2))
    clouds = np.stack([shapes.read(row).points for row in range(len(shapes))])
    assert np.isfinite(clouds).all() and np.linalg.norm(clouds, axis=2).max() < 1.2
    assert len(np.unique(np.ptp(clouds, axis=1).round(4), axis=0)) == len(shapes)
    np.testing.assert_array_equal(again.read(100).points, clouds[100])
    assert not np.array_equal(EverydayShapes(split="test", num_points=64).read(0).points, clouds[0])


def test_a_prism_has_the_area_and_the_bounds_of_trimeshs_box():
    outline, box = [(-1, -2), (1, -2), (1, 2), (-1, 2)], trimesh.creation.box((3, 2, 4))
    shape = parts.profile(outline, 3)
    assert sum(side.area for side in shape) == pytest.approx(box.area, rel=1e-6)
    np.testing.assert_allclose(np.abs(drawn(shape) / box.bounds[1]).max(axis=1), 1)


def test_a_scan_sees_the_near_half_of_a_ball():
    ball = drawn(parts.ball((0, 0, 0), 1), 200_000)
    for seed in range(5):
        scan = _scan(ball, np.random.default_rng(seed))
        towards = scan.mean(axis=0) / np.linalg.norm(scan.mean(axis=0))
        assert (scan @ towards > -0.1).mean() > 0.95
        assert np.median(KDTree(ball).query(scan)[0]) < 0.06
