"""PointWOLF and PointCutMix."""

import numpy as np
import pytest
import torch
from shapes import sphere
from support import SMALL_BACKBONE
from torch.nn import functional

from pcssl.datasets.transforms import PointWOLF, Renormalize
from pcssl.models.tasks.mixing import PointCutMix
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch, PointCloud


def balls(*sizes):
    return PointBatch.from_clouds([PointCloud(sphere(n), {"normal": sphere(n)}) for n in sizes])


def test_a_warp_is_a_samples_own_and_ends_in_the_unit_ball():
    sizes = 200, 30, 90
    warped = PointWOLF()(balls(*sizes), BatchGenerator(0, [7, 8, 9]))
    for sample, size, points in zip((7, 8, 9), sizes, warped.coords.split(sizes), strict=True):
        alone = PointWOLF()(balls(size), BatchGenerator(0, [sample], step=3))
        torch.testing.assert_close(points, alone.coords)
        assert points.mean(0).norm() < 1e-6 and points.norm(dim=1).max() == pytest.approx(1)


def test_no_strength_changes_nothing_and_one_anchor_is_affine():
    batch, generator = balls(*[100] * 40), BatchGenerator(0, range(40))
    still = PointWOLF(degrees=0, stretch=1, shift=0)(batch, generator)
    torch.testing.assert_close(still.coords, Renormalize()(batch, generator).coords)
    source = np.c_[sphere(100), np.ones(100)]
    fits = {
        anchors: [
            np.linalg.lstsq(source, points)[:2]
            for points in PointWOLF(anchors)(batch, generator).dense().numpy()
        ]
        for anchors in (1, 4)
    }
    assert max(error.sum() for _, error in fits[1]) < 1e-8
    assert np.median([error.sum() for _, error in fits[4]]) > 0.1
    ratios = np.array([np.linalg.cond(matrix[:3]) for matrix, _ in fits[1]])
    assert 2 < ratios.max() <= 3 and 0.3 < (ratios > 1.001).mean() < 0.7


def test_warped_normals_are_those_of_small_triangles():
    normals = sphere(300)
    first = np.cross(normals, (0.3, 0.5, 0.8))
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    points = np.r_[normals, normals + 2e-3 * first, normals + 2e-3 * np.cross(normals, first)]
    cloud = PointCloud(points, {"normal": np.tile(normals, (3, 1))})
    warped = PointWOLF()(PointBatch.from_clouds([cloud] * 8), BatchGenerator(0, range(8)))
    a, b, c = warped.dense().double().chunk(3, dim=1)
    expected = torch.linalg.cross(b - a, c - a)
    cosines = functional.cosine_similarity(expected, warped.dense("normal")[:, :300], 2, 1e-20)
    assert cosines.quantile(0.02) > 0.999


def numbered(clouds, size=64):
    """Each point's x is its cloud, and its y its row."""
    grid = torch.cartesian_prod(*(torch.arange(float(n)) for n in (clouds, size, 1)))
    return PointBatch(grid, (size,) * clouds, {"intensity": grid[:, :1]})


def test_pairs_swap_the_stated_share_of_their_points_with_their_channels():
    shares = []
    for step in range(60):
        mixed, partners, share = PointCutMix()(numbered(5), BatchGenerator(0, range(5), step, step))
        owners = mixed.dense()[..., 0]
        assert partners.tolist() == [1, 0, 3, 2, 4] and owners.equal(
            mixed.dense("intensity")[..., 0]
        )
        assert (owners[:4] == partners[:4, None]).float().mean(dim=1).tolist() == [share] * 4
        assert len(mixed.coords.unique(dim=0)) == 5 * 64
        shares.append(share)
    assert 0.3 < np.mean(np.array(shares) > 0) < 0.7 and max(shares) > 0.9


def test_the_loss_is_the_cross_entropy_of_the_mixed_labels():
    mixing, head = dict(type="PointCutMix", probability=1.0), dict(type="ClassifierHead")
    config = dict(type="Classification", backbone=SMALL_BACKBONE, head=head, num_classes=4)
    task = MODELS.build(config | {"mixing": mixing}).eval()
    with torch.no_grad():
        for weight in task.head.parameters():
            weight.normal_(generator=torch.Generator().manual_seed(0))
    batch = PointBatch(numbered(4).coords, (64,) * 4, labels=torch.arange(4))
    mixed = task.mixing(batch, BatchGenerator(0, range(4)))[0]
    wanted = functional.one_hot(mixed.dense()[..., 0].long()).float().mean(dim=1)
    assert 0 < wanted[0, 1] < 1 and task.together == 2
    loss = task.loss(batch, BatchGenerator(0, range(4)))["loss"]
    torch.testing.assert_close(loss, functional.cross_entropy(task.logits(mixed), wanted))
