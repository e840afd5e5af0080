"""`SimulatedScan`, one flaw at a time, on spheres."""

import numpy as np
import pytest
import torch

from pcssl.datasets.transforms import SimulatedScan
from pcssl.errors import PcsslError
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Boxes, PointBatch, PointCloud

FLAWLESS = dict(probability=1, hidden=0, thinned=0, noise=0, strays=0, degrees=0)
CLOUDS, SIZE = 60, 500
SPHERE = np.random.default_rng(0).standard_normal((SIZE // 2, 3))
SPHERE = np.r_[SPHERE, -SPHERE] / np.tile(np.linalg.norm(SPHERE, axis=1), 2)[:, None]


def spheres(count, **more):
    return PointBatch.from_clouds([PointCloud(SPHERE, {"row": np.arange(SIZE)}, **more)] * count)


def scanned(**flaws):
    """Each cloud's points, and the rows that they came from."""
    batch = SimulatedScan(**FLAWLESS | flaws)(spheres(CLOUDS), BatchGenerator(0, range(CLOUDS)))
    points = batch.dense().numpy()
    np.testing.assert_allclose(points.mean(axis=1), 0, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(points, axis=2).max(axis=1), 1, atol=1e-5)
    return points, batch.dense("row")[..., 0].long().numpy()


def lost_shares(rows):
    return np.array([1 - len(set(own)) / SIZE for own in rows])


@pytest.mark.parametrize("flaws", [{}, dict(probability=0, hidden=0.5, noise=1, degrees=90)])
def test_without_flaws_only_the_order_changes(flaws):
    points, rows = scanned(**flaws)
    np.testing.assert_allclose(points, SPHERE[rows], atol=1e-5)
    assert not lost_shares(rows).any()


def test_what_is_hidden_lies_beyond_a_plane():
    from sklearn.svm import LinearSVC

    rows = scanned(hidden=0.5)[1]
    assert lost_shares(rows).max() <= 0.5 and 0.2 < lost_shares(rows).mean() < 0.3
    for own in rows[lost_shares(rows) > 0.1][:5]:
        is_seen = np.isin(np.arange(SIZE), own)
        assert LinearSVC(C=1e4).fit(SPHERE, is_seen).score(SPHERE, is_seen) > 0.99


def test_thinning_leaves_more_of_the_near_side():
    rows = scanned(thinned=0.9)[1]
    assert lost_shares(rows).max() <= 0.9 and 0.35 < lost_shares(rows).mean() < 0.55
    kept = [np.unique(own) for own in rows[lost_shares(rows) > 0.5]]
    # For an even draw of n points of a sphere, n |mean|² is at most 1 on average.
    assert np.mean([len(own) * np.sum(SPHERE[own].mean(axis=0) ** 2) for own in kept]) > 2


def test_strays_noise_and_tilts_stay_within_their_limits():
    points, rows = scanned(strays=0.2)
    moved = (np.linalg.norm(points - SPHERE[rows], axis=2) > 0.1).mean(axis=1)
    assert moved.max() < 0.26 and 0.07 < moved.mean() < 0.13
    radii = np.linalg.norm(scanned(noise=0.05)[0], axis=2)
    deviations = radii.std(axis=1) / radii.mean(axis=1)
    assert deviations.max() < 0.056 and 0.02 < deviations.mean() < 0.03
    points, rows = scanned(degrees=30)
    angles = np.degrees(np.arccos((points * SPHERE[rows]).sum(axis=2).min(axis=1).clip(max=1)))
    assert angles.max() < 30.1 and 12 < angles.mean() < 18


def test_a_cloud_is_scanned_the_same_in_any_batch():
    scan = SimulatedScan(probability=0.8)
    together = scan(spheres(3), BatchGenerator(0, [4, 5, 6])).dense()
    torch.testing.assert_close(scan(spheres(1), BatchGenerator(0, [5])).dense()[0], together[1])


def test_data_with_boxes_is_refused():
    with pytest.raises(PcsslError, match="single objects"):
        SimulatedScan()(spheres(1, boxes=Boxes.of([[0, 0, 0, 1, 1, 1, 0]], [0])), None)
