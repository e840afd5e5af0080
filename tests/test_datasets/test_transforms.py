from dataclasses import replace

import numpy as np
import pytest
import torch

from pcssl.datasets import transforms as T
from pcssl.datasets.transforms.frames import from_z_up, to_z_up
from pcssl.errors import PcsslError
from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch, PointCloud

AUGMENTATIONS = [
    T.RandomScale(),
    T.RandomScale(0.5, 2, per_axis=True),
    T.RandomShift(),
    T.RandomRotate(),
    T.RandomTilt(),
    T.RandomPointDropout(),
]


def plane(seed, size):
    """Points on a tilted plane, with its normal."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    return PointCloud(
        rng.normal(size=(size, 2)) @ basis[:2], {"normal": np.tile(basis[2], (size, 1))}
    )


def test_equal_clouds_give_a_view_and_unequal_ones_a_refusal():
    batch = PointBatch.from_clouds([plane(0, 5), plane(1, 5)])
    assert batch.dense().shape == (2, 5, 3) and batch.dense().data_ptr() == batch.coords.data_ptr()
    uneven = PointBatch.from_clouds([plane(0, 5), plane(1, 2)])
    assert uneven.offsets.tolist() == [0, 5, 7]
    with pytest.raises(PcsslError, match="2 to 5 points"):
        uneven.dense()


@pytest.mark.parametrize("augment", AUGMENTATIONS, ids=repr)
@pytest.mark.parametrize("sizes", [(30, 30, 30), (30, 4, 11)])
def test_a_sample_is_augmented_alike_in_any_company_and_keeps_its_normals(augment, sizes):
    clouds = [plane(seed, size) for seed, size in enumerate(sizes)]
    batch = PointBatch.from_clouds(clouds)
    before = batch.coords.clone()
    together = augment(batch, BatchGenerator(0, [7, 8, 9]))
    assert batch.coords.equal(before) and not together.coords.equal(before)
    for sample, cloud, points, normals in zip(
        (7, 8, 9),
        clouds,
        together.coords.split(sizes),
        together.channels["normal"].split(sizes),
        strict=True,
    ):
        alone = augment(PointBatch.from_clouds([cloud]), BatchGenerator(0, [sample], step=5))
        torch.testing.assert_close(points, alone.coords)
        assert ((points - points[0]) * normals).sum(dim=1).abs().max() < 1e-5
        torch.testing.assert_close(normals.norm(dim=1), torch.ones(len(normals)))


@pytest.mark.parametrize("augment", AUGMENTATIONS, ids=repr)
def test_augmentations_ignore_autocast_and_change_with_the_epoch(augment):
    batch = PointBatch.from_clouds([plane(0, 200)])
    expected = augment(batch, BatchGenerator(0, [0])).coords
    with torch.autocast("cpu", torch.bfloat16):
        assert augment(batch, BatchGenerator(0, [0])).coords.equal(expected)
    assert not augment(batch, BatchGenerator(0, [0], epoch=1)).coords.equal(expected)


def test_rotation_is_rigid_and_about_z():
    batch = PointBatch.from_dense(torch.eye(3).expand(200, 3, 3))
    matrices = T.RandomRotate()(batch, BatchGenerator(0, range(200))).dense()
    torch.testing.assert_close(matrices[:, 2], torch.tensor([0.0, 0, 1]).expand(200, 3))
    torch.testing.assert_close(matrices.det(), torch.ones(200))
    angles = torch.atan2(matrices[:, 0, 1], matrices[:, 0, 0])
    assert angles.min() < -3 and angles.max() > 3


def test_dropout_replaces_points_by_the_first_at_half_the_top_rate_on_average():
    points = torch.randn(300, 100, 3, generator=torch.Generator().manual_seed(0))
    dropped = T.RandomPointDropout(0.8)(
        PointBatch.from_dense(points), BatchGenerator(0, range(300))
    ).dense()
    changed = (dropped != points).any(dim=2)
    assert dropped[changed].equal(points[:, :1].expand_as(points)[changed])
    assert changed.float().mean() == pytest.approx(0.4, abs=0.04)


def test_the_two_frames_undo_each_other():
    assert to_z_up(np.array([[1.0, 2, 3]]), "y").tolist() == [[1, -3, 2]]
    vectors = torch.tensor([[1.0, -3, 2]])
    turned = from_z_up(PointBatch(vectors, (1,), {"normal": vectors, "color": vectors}), "y")
    assert turned.coords.tolist() == turned.channels["normal"].tolist() == [[1, 2, 3]]
    assert turned.channels["color"].equal(vectors)


def test_normalising_removes_place_and_scale_in_double_precision():
    cloud, normalize = plane(0, 50), T.Preprocessing([dict(type="NormalizeToUnitBall")])
    near = normalize(cloud).points
    np.testing.assert_allclose(
        normalize(replace(cloud, points=cloud.points * 3 + 5e6)).points, near, atol=1e-8
    )
    np.testing.assert_allclose(
        [*near.mean(axis=0), np.linalg.norm(near, axis=1).max()], [0, 0, 0, 1], atol=1e-12
    )
    stored = PointCloud(near.astype(np.float16).astype(float))
    np.testing.assert_array_equal(normalize(stored).points, stored.points)
    assert not normalize(PointCloud(np.ones((4, 3)))).points.any()


def test_sampling_draws_from_the_whole_cloud_and_fills_a_small_one():
    sample = T.Preprocessing([dict(type="SamplePoints", count=100)])
    rows = np.arange(800.0)
    drawn = sample(PointCloud(np.tile(rows[:, None], 3), {"row": rows}), seed=1)
    assert len(set(drawn.fields["row"])) == 100 and drawn.fields["row"].max() > 700
    np.testing.assert_array_equal(drawn.points[:, 0], drawn.fields["row"])
    filled = sample(plane(0, 30))
    assert len(filled) == 100 and len(np.unique(filled.points, axis=0)) == 30


def test_shuffling_and_dropout_keep_each_points_label_within_its_cloud():
    coords = torch.arange(12.0)[:, None].repeat(1, 3)
    batch = PointBatch(coords, (5, 7), {"color": coords + 1}, point_labels=torch.arange(12))
    for name in ("RandomPointDropout", "ShufflePoints"):
        view = TRANSFORMS.build(dict(type=name))(batch, BatchGenerator(3, range(2)))
        assert view.coords[:, 0].equal(view.point_labels.float()) and not view.coords.equal(coords)
        assert view.channels["color"].equal(view.coords + 1)
        assert view.point_labels[:5].max() < 5 <= view.point_labels[5:].min()
    assert sorted(view.point_labels.tolist()) == list(range(12))


def test_jitter_is_clipped_and_a_relative_shift_follows_the_extent():
    batch = PointBatch.from_dense(torch.tensor([[0.0, 0, 0], [10, 1, 0]]).repeat(500, 1, 1))

    def moves(**config):
        return TRANSFORMS.build(config)(batch, BatchGenerator(0, range(500))).coords - batch.coords

    noise = moves(type="RandomJitter", sigma=0.1, limit=0.2)
    assert noise.abs().max() == pytest.approx(0.2, abs=1e-5) and 0.09 < noise.std() < 0.1
    reach = moves(type="RandomShift", limit=0.5, relative=True).abs().amax(dim=0)
    assert reach.tolist() == pytest.approx([5, 0.5, 0], rel=0.03)


def test_farthest_points_are_fixed_for_scoring_and_drawn_from_a_pool_for_training():
    line = PointCloud(np.arange(101.0)[:, None] * (1, 0, 0) + (1e8, 0, 0))
    sample = T.Preprocessing([dict(type="SampleFarthestPoints", count=3, pool=5)])
    assert (sample(line).points[:, 0] - 1e8).tolist() == [0, 100, 50]
    drawn = [np.sort(sample(line, seed).points[:, 0]) for seed in range(30)]
    assert len({tuple(each) for each in drawn}) > 20 and np.diff(drawn).min() >= 12
