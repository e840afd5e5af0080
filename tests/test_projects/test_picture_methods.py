"""I2P-MAE, Joint-MAE and TAP."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from methods import build, clouds, draws
from pcssl.projects.i2p_mae.maps import at_places
from pcssl.projects.joint_mae.task import aligned_attention_mask
from teachers import save_transformers_model

from pcssl import ops
from pcssl.checkpoint import Checkpoint
from pcssl.engine.experiment.pretrained import around_pretrained
from pcssl.errors import PcsslError
from pcssl.models.teachers import TransformersModel
from pcssl.runtime.randomness import BatchGenerator

SCALES = dict(
    type="MultiScaleTransformer",
    num_centers=(24, 12, 4),
    neighbors=(4, 3, 2),
    widths=(4, 8, 8),
    depth=1,
    num_heads=2,
    embed_widths=(4, 4, 4),
)


def i2p(**settings):
    return build(
        "I2PMAE",
        dict(type="MultiScaleDecoder", num_heads=2),
        backbone=SCALES,
        pictures=dict(type="Pictures", size=16, views=[], x_rays=[(0, 0), (90, 0)]),
        teacher=dict(type="PixelCells"),
        **settings,
    )


def test_a_token_stays_visible_as_often_as_the_softmax_of_the_saliencies_says():
    task, batch, count = i2p(mask_ratio=0.75, temperature=0.5), clouds(1), 3000
    scales = [e._make(x.expand(count, -1, -1) for x in e) for e in task.backbone.group(batch)]
    saliency = torch.tensor([0.0, 0.2, 0.5, 1.0])
    visible = task.draw_salient(scales, saliency.expand(count, -1), draws(count))[-1]
    torch.testing.assert_close(
        visible.float().mean(0), (2 * saliency).softmax(0), atol=0.03, rtol=0
    )


def test_visible_tokens_predict_what_the_pictures_show_at_their_neighbours_before_augmentation():
    task = i2p(augmentations=[dict(type="RandomScale", low=2, high=2)])
    batch, seen = replace(clouds(), coords=0.5 * clouds().coords), []
    # Maps whose features are their own places, to the right and down.
    steps = (2 * torch.arange(4) + 1) / 4 - 1
    maps = torch.stack([torch.zeros(4, 4), steps.expand(4, 4), steps[:, None].expand(4, 4)])
    task.maps, fill = lambda _: maps.expand(3, 2, -1, -1, -1), task.fill
    task.fill = lambda *arguments: seen.append(fill(*arguments)) or seen[0]
    task.to_features = torch.nn.Linear(8, 3 * 2 * 2)
    loss, (filled,) = task.loss(batch, draws())["feature_loss"], seen

    x, y, z = (filled.true.points() / 2).unbind(dim=2)
    wanted = torch.stack([y, -z, -x, -z], dim=2).view(3, 12, -1)
    errors = (task.to_features(filled.tokens) - wanted).square().mean(dim=2)
    expected = [e[~hidden].mean() for e, hidden in zip(errors, filled.hidden, strict=True)]
    torch.testing.assert_close(loss, sum(expected) / 3)


def test_a_dark_cell_of_the_stand_in_lies_where_the_points_do():
    task, batch = i2p(), clouds(1)
    batch = replace(batch, coords=0.05 * batch.coords + torch.tensor([0.25, -0.75, 0.25]))
    maps = task.maps(batch)[:, :, :1]
    assert at_places(maps, task.pictures.locate(batch.dense())).min() > 0.5


def test_the_saliency_is_the_class_tokens_attention_in_the_last_block(tmp_path):
    network, pictures = (
        save_transformers_model(tmp_path / "vit", "dinov2"),
        torch.rand(2, 3, 32, 32),
    )
    teacher = TransformersModel(str(tmp_path / "vit"))
    features, attention = teacher.with_attention(pictures)
    torch.testing.assert_close(features, teacher.with_map(pictures)[1])
    network.set_attn_implementation("eager")
    output = network((pictures - teacher.mean) / teacher.std, output_attentions=True)
    torch.testing.assert_close(attention.flatten(1), output.attentions[-1].mean(dim=1)[:, 0, 1:])
    save_transformers_model(tmp_path / "cnn", "resnet")
    with pytest.raises(PcsslError, match="no class token"):
        TransformersModel(str(tmp_path / "cnn")).with_attention(pictures)


def test_across_modalities_only_a_patch_and_its_cell_attend_to_each_other():
    mask = aligned_attention_mask(torch.tensor([[5, 2, 5]]), torch.tensor([[5, 7]]))
    expected = [[1, 1, 1, 1, 0], [1, 1, 1, 0, 0], [1, 1, 1, 1, 0], [1, 0, 1, 1, 1], [0, 0, 0, 1, 1]]
    assert mask[0, 0].exp().tolist() == expected


def joint():
    head = dict(type="JointDecoder", num_heads=2)
    return build("JointMAE", head, mask_ratio=0.5, cells=3, cell_size=4, point_size=1)


def test_a_perfect_cloud_is_redrawn_as_the_true_picture():
    task, seen = joint(), []
    split, decode = task.split, task.head.forward
    task.split = lambda *arguments: seen.append(split(*arguments)) or seen[-1]
    task.head.forward = lambda *inputs: (seen[-1][2].neighbors, decode(*inputs)[1])
    task.backbone.patch_size = 1  # so that the patches hold each of 8 points once
    filled = task.fill(clouds(3, 8), draws())
    torch.testing.assert_close(filled.redrawn_pixels, filled.true_pixels)
    assert filled.true_pixels.shape == (3, 4, 16) and filled.true_pixels.any()


def test_the_cross_loss_reaches_the_points_and_the_pixels_and_pixels_inform_the_points():
    task = joint()
    losses = task.loss(clouds(), draws())
    outputs = task.head.points.out[1].weight, task.head.pixels.out[1].weight
    assert all(
        e.any() for e in torch.autograd.grad(losses["cross_loss"], outputs, retain_graph=True)
    )
    assert torch.autograd.grad(losses["points_loss"], task.embed_cells[0].weight)[0].any()


def tap(**settings):
    head = dict(type="PhotographDecoder", width=8, depth=1, num_heads=2, cells=4, strides=(2, 2))
    pictures = dict(type="Pictures", size=16, views=[(0, 30), (100, 30), (200, -10)])
    return build("TAP", head, **dict(pictures=pictures, views=2, points=8) | settings)


def test_a_querys_ray_passes_through_its_cell_of_the_picture():
    task = tap()
    rays = task.head.rays(torch.tensor(task.pictures.frames[:, 1:]).float())
    for view, (angles, own) in enumerate(zip(task.pictures.views, rays, strict=True)):
        places = task.pictures.locate(own[None, :, :3])[0, view]
        torch.testing.assert_close(places, own[:, 6:], atol=0.005, rtol=0)
        np.testing.assert_allclose(
            own[5, 3:6], -np.array(ops.Camera.orbit(*angles).eye) / 4, atol=1e-6
        )
    assert rays[0, 1, 6:].tolist() == [-0.25, -0.75]  # row by row


def test_the_foreground_weighs_twenty_times_the_background_in_distinct_views():
    task, batch = tap(), replace(clouds(1), coords=0.5 * clouds(1).coords)
    predicted, true = task.photograph(batch, BatchGenerator(0, [0]))
    every = task.pictures(batch)[0] / 255
    assert len({next(n for n in range(3) if every[n].equal(e)) for e in true[0]}) == 2
    errors, is_object = (
        (predicted - true).square(),
        (true < 1).any(dim=2, keepdim=True).expand_as(true),
    )
    expected = 20 * errors[is_object].mean() + errors[~is_object].mean()
    torch.testing.assert_close(sum(task.loss(batch, BatchGenerator(0, [0])).values()), expected)


def test_pictures_of_another_size_than_the_decoders_are_refused():
    with pytest.raises(PcsslError, match="needs size=16"):
        tap(pictures=dict(type="Pictures", size=32), views=1)


@pytest.mark.parametrize(
    ("radius", "chosen", "count"),
    [(0.1, (), 256), (0.1, ("model.backbone.num_patches",), 64), (None, (), 64)],
)
def test_only_the_user_changes_the_number_of_a_checkpoints_balls(radius, chosen, count):
    stored = dict(type="PointTransformer", num_patches=256, patch_radius=radius)
    recipe = dict(backbone=dict(type="PointTransformer", num_patches=64))
    model = around_pretrained(recipe, Checkpoint(dict(backbone=stored), {}, []), "tap.pth", chosen)
    assert model["backbone"]["num_patches"] == count
