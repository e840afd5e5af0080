"""The backbones on voxels, and the losses of scenes."""

import math
from dataclasses import replace
from itertools import permutations

import pytest
import torch
from pcssl.projects.point_contrast import HardestContrastiveLoss, SceneContextLoss
from scenes import NETWORKS
from support import count_parameters

from pcssl import ops
from pcssl.checkpoint import Checkpoint
from pcssl.engine.experiment.pretrained import around_pretrained
from pcssl.errors import PcsslError
from pcssl.models.backbones import build_backbone
from pcssl.models.backbones.serialized import chunks_along
from pcssl.models.losses import PointInfoNCELoss, SegmentationLoss
from pcssl.structures import PointBatch


def clouds(*sizes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return PointBatch(3 * torch.rand(sum(sizes), 3, generator=generator) - 1, sizes)


@pytest.mark.parametrize(
    ("settings", "channels", "trunk", "with_classes"),
    [
        (dict(type="SparseUNet", variant="sr_unet"), ["color"], 37_844_704, 37_846_644),
        (dict(type="SparseUNet", variant="spunet"), ["color", "normal"], 39_155_904, 39_157_844),
    ],
)
def test_the_full_sizes_have_the_published_counts(settings, channels, trunk, with_classes):
    with torch.device("meta"):
        inputs = dict(voxel_size=0.02, geometry=(), channels=dict.fromkeys(channels, 3))
        backbone = build_backbone(settings | inputs)
    assert count_parameters(backbone) == trunk
    assert trunk + 20 * (backbone.level_widths[0] + 1) == with_classes


def test_point_transformer_v3_has_its_papers_46_2_million_weights():
    inputs = dict(voxel_size=0.02, geometry=(), channels=dict(color=3, normal=3))
    with torch.device("meta"):
        backbone = build_backbone(dict(type="PointTransformerV3", **inputs))
    assert round(count_parameters(backbone) / 1e6, 1) == 46.2


@pytest.mark.parametrize("name", NETWORKS)
def test_a_cloud_has_its_features_in_any_company_and_order(name):
    backbone, batch = build_backbone(NETWORKS[name]).eval(), clouds(400, 1, 30)
    output = backbone(batch)
    assert output.pooled.shape == (3, backbone.pooled_width)
    assert tuple(level.features.shape[1] for level in output.levels) == backbone.level_widths
    finest = output.levels[0]
    assert (finest.coords[output.point_map] - batch.coords).abs().max() <= 0.125 + 1e-6
    for place, features in enumerate(finest.features[output.point_map].split(batch.sizes)):
        order = torch.randperm(len(features))
        alone = backbone(batch.select([place]).take(order))
        torch.testing.assert_close(alone.levels[0].features[alone.point_map], features[order])
        torch.testing.assert_close(alone.pooled[0], output.pooled[place])


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("sizes", [(1,), (300, 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_weight_learns_even_from_one_point_or_beside_an_outlier(name, sizes, dtype):
    backbone, batch = build_backbone(NETWORKS[name]), clouds(*sizes)
    batch.coords[-1] = 1e4
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        backbone(batch).levels[0].features.float().square().mean().backward()
    assert all(weight.grad.isfinite().all() for weight in backbone.parameters())


@pytest.mark.parametrize("curve", range(4))
def test_chunks_cover_each_voxel_and_mix_no_clouds(curve):
    batch = clouds(500, 5, 200)
    grid, _ = ops.voxelize(batch.coords, 0.25, batch.bounds)
    chunks = chunks_along(grid, curve, 64)
    rows = torch.cat([group.flatten() for group in chunks.groups])
    assert rows[chunks.inverse].equal(torch.arange(len(grid)))
    assert all(len(chunk.unique()) == 1 for g in chunks.groups for chunk in grid.cells[g, 0])
    assert {group.shape[1] for group in chunks.groups} == {64, grid.sizes[1]}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (dict(depths=(1,)), "as many up"),
        (dict(geometry=("hight",)), "Did you mean 'height'"),
        (dict(geometry=()), "no input"),
        (dict(voxel_size=0), "above 0"),
    ],
)
def test_wrong_settings_are_named(change, words):
    with pytest.raises(PcsslError, match=words):
        build_backbone(NETWORKS["spunet"] | change)


def test_the_lovasz_loss_of_sure_answers_is_one_minus_miou():
    labels, answers = torch.tensor([0, 0, 0, 1, 1, -1]), torch.tensor([0, 0, 1, 1, 2, 0])
    logits = 30 * torch.eye(4)[answers]
    plain, both = (SegmentationLoss(weight)(logits, labels) for weight in (0, 1))
    assert plain == pytest.approx(2 * 30 / 5)
    assert both - plain == pytest.approx(1 - (2 / 3 + 1 / 3) / 2, abs=1e-5)
    assert SegmentationLoss(1)(logits, torch.full((6,), -1)) == 0


def test_the_losses_on_matches_equal_their_definitions():
    torch.manual_seed(0)
    first, second = torch.nn.functional.normalize(torch.randn(2, 7, 4), dim=2)
    places, rows = 12 * torch.randn(7, 3), range(7)
    places[1] = places[0] + 0.5

    def info_nce(allowed):
        terms = [
            [
                math.exp(first[i] @ second[j] / 0.4)
                for j in (i, *(j for j in rows if j != i and allowed(i, j)))
            ]
            for i in rows
        ]
        return sum(-math.log(own[0] / sum(own)) for own in terms) / 7

    def apart(i, j):
        return (places[i] - places[j]).norm()

    regions = [
        info_nce(
            lambda i, j, s=shell, u=up: (
                s[0] < apart(i, j) <= s[1] and (places[j, 2] > places[i, 2]) == u
            )
        )
        for shell in ((2, 20), (20, math.inf))
        for up in (True, False)
    ]
    pulling = sum(max(0, (first[i] - second[i]).square().sum() - 0.1) for i in rows) / 7
    pushing = sum(
        max(0, 1.4 - min((a[i] - b[j]).norm() for j in rows if apart(i, j) > 1.5)) ** 2
        for a, b in permutations([first, second])
        for i in rows
    )
    for loss, expected in (
        (PointInfoNCELoss(), info_nce(lambda i, j: True)),
        (SceneContextLoss(), sum(regions) / 4),
        (HardestContrastiveLoss(), pulling + pushing / 14),
    ):
        assert float(loss(3 * first, second, places)) == pytest.approx(float(expected), rel=1e-4)
        assert loss(first[:0], second[:0], places[:0]) == 0


def test_a_blank_backbone_ignores_colour_until_a_recipe_says_otherwise():
    stored = NETWORKS["ptv3"] | dict(geometry=(), channels=dict(color=3), blank=True)
    checkpoint, batch = Checkpoint({"backbone": stored}, {}, []), clouds(50)
    for recipe, sees in (({}, False), ({"blank": False}, True)):
        model = {"backbone": dict(type="SparseUNet", voxel_size=0.5, **recipe)}
        backbone = build_backbone(around_pretrained(model, checkpoint, "")["backbone"]).eval()
        first, second = (
            backbone(replace(batch, channels={"color": torch.rand(50, 3)})).pooled for _ in range(2)
        )
        assert backbone.voxel_size == 0.5 and first.equal(second) != sees
