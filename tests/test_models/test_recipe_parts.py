"""The augmentations and losses that only the full-size recipes use."""

import numpy as np
import pytest
import torch
from methods import build, clouds, draws
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pcssl.datasets import transforms as T
from pcssl.errors import PcsslError
from pcssl.registry import MODELS, TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch


def rotation_vectors(count=2000, **settings):
    """In degrees, as SciPy reads them from the rotated axes."""
    axes = PointBatch.from_dense(torch.eye(3).expand(count, 3, 3))
    matrices = T.RandomAxisRotation(**settings)(axes, draws(count)).dense().mT
    torch.testing.assert_close(matrices @ matrices.mT, axes.dense())
    return Rotation.from_matrix(matrices.numpy()).as_rotvec(degrees=True)


def test_an_axis_rotation_keeps_to_its_axis_its_range_and_its_probability():
    x, y, z = rotation_vectors(axes="y", degrees=3, probability=0.3).T
    assert not x.any() and not z.any()
    assert (y != 0).mean() == pytest.approx(0.3, abs=0.04)
    assert (y.min(), y.max()) == pytest.approx((-3, 3), abs=0.05)
    for wrong in (dict(axes="w"), dict(axes=""), dict(probability=2)):
        with pytest.raises(PcsslError, match="RandomAxisRotation's"):
            T.RandomAxisRotation(**wrong)


def test_right_angles_give_foldingnets_ten_rotations_at_its_odds():
    vectors = rotation_vectors(right_angles=True).round().astype(int)
    vectors[vectors == -180] = 180
    distinct, counts = np.unique(vectors, axis=0, return_counts=True)
    assert set(distinct.flat) == {-90, 0, 90, 180} and (distinct != 0).sum(axis=1).max() == 1
    assert sorted(counts / len(vectors)) == pytest.approx([1 / 12] * 9 + [1 / 4], abs=0.03)


def test_auto_contrast_blends_towards_the_full_range_and_spares_a_constant_channel():
    colors = torch.tensor([[0.2, 0.5, 0.1], [0.3, 0.5, 0.5], [0.6, 0.5, 0.3]])
    stretched = torch.tensor([[0.0, 0.5, 0.0], [0.25, 0.5, 1.0], [1.0, 0.5, 0.5]])
    batch = PointBatch(torch.zeros(3000, 3), (3,) * 1000, {"color": colors.repeat(1000, 1)})
    changed = T.RandomAutoContrast(0.2)(batch, draws(1000)).dense("color")
    blends = 1 - changed[:, :1, :1] / 0.2
    torch.testing.assert_close(changed, colors + blends * (stretched - colors))
    assert (blends > 0).float().mean() == pytest.approx(0.2, abs=0.04)
    assert blends[blends > 0].mean() == pytest.approx(0.5, abs=0.07)


def test_a_cuboid_inside_the_bounds_keeps_its_whole_volume_and_enough_points():
    batch = clouds(count=40, points=2000)
    inside, around = (T.RandomCuboid(0.5, 0.5, inside=flag) for flag in (True, False))
    assert inside(batch, draws(40)).sizes == pytest.approx([2000 / 8] * 40, rel=0.25)
    assert min(around(batch, draws(40)).sizes) < 2000 / 16
    sizes = T.RandomCuboid(0.3, 0.9, least_points=600, inside=True)(batch, draws(40)).sizes
    assert min(sizes) >= 600 and max(sizes) < 2000


def test_resampling_draws_each_clouds_size_from_a_list():
    resampled = T.RandomResample((10, 70))(clouds(count=30), draws(30))
    assert set(resampled.sizes) == {10, 70} and sum(resampled.sizes) == len(resampled.coords)
    for wrong in ((), (5, 0)):
        with pytest.raises(PcsslError, match="count must be above 0"):
            T.RandomResample(wrong)


def test_a_densified_point_is_the_mean_of_five_among_a_points_ten_nearest():
    # With powers of two as x, a sum of them tells which points are in it.
    points = torch.zeros(1, 16, 3).index_copy(
        2, torch.tensor([0]), 2.0 ** torch.arange(16).view(1, 16, 1)
    )
    batch = PointBatch(points[0], (16,), {"row": torch.arange(16.0)[:, None]})
    dense = TRANSFORMS.build(dict(type="RandomDensify"))(batch, draws(1))
    assert dense.sizes == (32,) and dense.coords[:16].equal(batch.coords)
    nearest = KDTree(batch.coords).query(batch.coords, 10)[1]
    for x, row in zip(dense.coords[16:, 0], dense.channels["row"][16:, 0], strict=True):
        averaged = {bit for bit in range(16) if round(5 * x.item()) >> bit & 1}
        assert len(averaged) == 5 and averaged <= set(nearest[int(row)])


def test_foldingnets_loss_takes_each_clouds_larger_mean_distance():
    first, second = clouds(8, 30).dense(), clouds(8, 32, seed=1).dense()
    means = [
        (KDTree(b).query(a)[0].mean(), KDTree(a).query(b)[0].mean())
        for a, b in zip(first, second, strict=True)
    ]
    assert len(set(np.argmax(means, axis=1))) == 2
    loss = MODELS.build(dict(type="MaxChamferLoss"))(first, second)
    assert loss.item() == pytest.approx(np.max(means, axis=1).mean(), rel=1e-5)


def test_pu_net_perturbs_its_input_in_three_steps_of_four_and_never_its_target():
    task, batch = build("PUNet", dict(type="Upsampler"), perturb_input=True), clouds()
    inputs, targets = [], []
    task.backbone.register_forward_pre_hook(lambda _, args: inputs.append(args[0].coords))
    task.head.loss.register_forward_pre_hook(lambda _, args: targets.append(args[1]))
    for step in range(100):
        task.loss(batch, BatchGenerator(0, range(3), step=step))
    assert all(target.equal(batch.dense()) for target in targets)
    is_moved = [KDTree(batch.coords).query(points)[0].max() > 0 for points in inputs]
    assert np.mean(is_moved) == pytest.approx(0.75, abs=0.13)
