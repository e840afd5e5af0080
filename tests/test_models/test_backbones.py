from copy import deepcopy

import numpy as np
import pytest
import torch
from methods import shaken
from support import EVERY_BACKBONE, SMALL_BACKBONE, SMALL_BACKBONES, assert_agrees, count_parameters

from pcssl import ops
from pcssl.errors import PcsslError
from pcssl.models.attention import transformer_blocks
from pcssl.models.backbones import PointTransformer, build_backbone
from pcssl.models.backbones.dgcnn import EdgeConv
from pcssl.models.backbones.mini_pointnet import MiniPointNet
from pcssl.models.backbones.transformer import attention_mask
from pcssl.structures import PointBatch, PointCloud


@pytest.mark.parametrize(
    ("variant", "count"), [("point_bert", 21_858_816), ("point_mae", 21_825_024)]
)
def test_parameter_counts_are_the_papers(variant, count):
    with torch.device("meta"):
        assert count_parameters(PointTransformer(variant)) == count


@pytest.mark.parametrize("variant", ["point_bert", "point_mae"])
def test_the_output_is_as_declared_and_a_ragged_batch_equals_its_clouds_alone(variant):
    torch.manual_seed(0)
    backbone = build_backbone(
        {**SMALL_BACKBONE, "variant": variant, "num_levels": 2, "channels": {"color": 3}}
    ).eval()
    rng = np.random.default_rng(0)
    clouds = [
        PointCloud(rng.normal(size=(size, 3)), {"color": rng.random((size, 3))})
        for size in (50, 3, 20)
    ]
    output = backbone(PointBatch.from_clouds(clouds))
    assert output.pooled.shape == (3, backbone.pooled_width)
    assert [level.features.shape for level in output.levels] == [
        (24, width) for width in backbone.level_widths
    ]
    alone = torch.cat([backbone(PointBatch.from_clouds([cloud])).pooled for cloud in clouds])
    torch.testing.assert_close(output.pooled, alone, atol=1e-5, rtol=0)
    with pytest.raises(PcsslError, match="3 columns of 'color'"):
        backbone(PointBatch.from_dense(torch.zeros(1, 9, 3)))


def test_frozen_features_are_float32_and_leave_the_backbone_as_it_was():
    backbone, batch = build_backbone(SMALL_BACKBONE), PointBatch.from_dense(torch.randn(2, 30, 3))
    with torch.autocast("cpu", torch.bfloat16):
        features = backbone.frozen_features(batch)
    assert all(module.training for module in backbone.modules())
    torch.testing.assert_close(features, backbone.eval()(batch).pooled)


every_backbone = pytest.mark.parametrize("name", EVERY_BACKBONE)


@every_backbone
@pytest.mark.parametrize("size", [1, 3, 40])
def test_every_backbone_keeps_the_contract_with_extra_channels(name, size):
    backbone = shaken({**EVERY_BACKBONE[name], "channels": {"normal": 3, "intensity": 1}})
    values = torch.rand(3, size, 7)
    batch = PointBatch.from_dense(values, backbone.channels)
    output = backbone(batch)
    assert output.pooled.shape == (3, backbone.pooled_width)
    assert tuple(level.features.shape[1] for level in output.levels) == backbone.level_widths
    for level in output.levels:
        assert len(level.coords) == len(level.features) == sum(level.sizes)
    assert (output.point_map is not None) == ("point_map" in backbone.capabilities)
    if output.point_map is not None:
        assert output.levels[0].coords[output.point_map].equal(batch.coords)
    torch.testing.assert_close(backbone(batch.select([1])).pooled, output.pooled[1:2])
    values[..., 6] += 1
    assert not backbone(PointBatch.from_dense(values, backbone.channels)).pooled.allclose(
        output.pooled
    )


@every_backbone
def test_every_backbone_trains_in_bfloat16_with_float32_geometry(name):
    backbone, batch = (
        build_backbone(EVERY_BACKBONE[name]),
        PointBatch.from_dense(torch.rand(4, 40, 3)),
    )
    with torch.autocast("cpu", torch.bfloat16):
        output = backbone(batch)
    output.pooled.float().square().sum().backward()
    assert all(
        weight.grad.isfinite().all() for weight in backbone.parameters() if weight.requires_grad
    )
    for level, exact in zip(output.levels, backbone(batch).levels, strict=True):
        assert level.coords.equal(exact.coords)


def balls(points, count, radius, k):
    centers = ops.farthest_point_sample(points[None], count)[0]
    inside = [((points - points[c]).norm(dim=1) < radius).nonzero()[:k, 0] for c in centers]
    return zip(centers, inside, strict=True)


@pytest.mark.parametrize("name", ["pointnet2", "pointnet2_multi"])
def test_pointnet2_equals_a_loop_over_its_balls(name):
    backbone, cloud = shaken({**SMALL_BACKBONES[name], "channels": {"color": 2}}), torch.rand(60, 5)
    points, features = cloud[:, :3], cloud[:, 3:]
    for count, level in zip((16, 4), backbone.levels, strict=True):
        scales = [
            torch.stack(
                [
                    ball.mlp(torch.cat([points[own] - points[center], features[own]], 1)).amax(0)
                    for center, own in balls(points, count, *ball.ball_settings[:2])
                ]
            )
            for ball in level
        ]
        points, features = (
            points[ops.farthest_point_sample(points[None], count)[0]],
            torch.cat(scales, 1),
        )
    expected = backbone.whole(torch.cat([points, features], 1)).amax(0)
    torch.testing.assert_close(
        backbone(PointBatch.from_dense(cloud[None], {"color": 2})).pooled[0], expected
    )


def test_pointnext_equals_a_loop_over_its_balls():
    backbone, cloud = shaken(SMALL_BACKBONES["pointnext"]), torch.rand(60, 3)
    points, features = cloud, backbone.stem(cloud)
    for stage, radius in zip(backbone.stages, (0.5, 0.75), strict=True):
        centers, rows = [], []
        for center, own in balls(points, len(points) // 2, radius, 8):
            members = torch.cat([(points[own] - points[center]) / radius, features[own]], 1)
            rows.append(stage.second(stage.first(members)).amax(0) + stage.skip(features[center]))
            centers.append(points[center])
        points, features = torch.stack(centers), torch.stack(rows).relu()
    expected = backbone.whole(torch.cat([points, features], 1)).amax(0)
    torch.testing.assert_close(backbone(PointBatch.from_dense(cloud[None])).pooled[0], expected)


def test_pointnet_multiplies_from_the_right_and_penalises_the_unsquared_norm():
    backbone, plain = (
        shaken({**SMALL_BACKBONES["pointnet"], "t_nets": on}) for on in (True, False)
    )
    plain.load_state_dict(backbone.state_dict(), strict=False)
    turn, cloud = torch.tensor([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]]), torch.rand(1, 30, 3)

    def run(spatial, feature):
        for net, matrix in (
            (backbone.input_transform, spatial),
            (backbone.feature_transform, feature),
        ):
            net[1].out.weight.zero_()
            net[1].out.bias.copy_(matrix.flatten())
        return backbone(PointBatch.from_dense(cloud))

    output = run(turn, torch.eye(8))
    torch.testing.assert_close(output.pooled, plain(PointBatch.from_dense(cloud @ turn)).pooled)
    assert output.losses["transform_loss"] == 0 and output.pooled.min() < 0
    # AAᵀ - I = 3I, whose norm is 3√8.
    assert run(turn, 2 * torch.eye(8)).losses["transform_loss"] == pytest.approx(3e-3 * 8**0.5)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_an_edge_convolution_equals_the_plain_one_with_its_gradients_and_statistics(momentum):
    torch.manual_seed(0)
    ours = EdgeConv(5, (7,))
    norm = ours.mlp.layers[0].norm
    norm.weight.data, norm.momentum = torch.randn(7), momentum  # of both signs
    plain = deepcopy(ours).double()
    for training in (True, True, False):
        features, neighbors = torch.randn(3, 30, 5) + 4, torch.randint(30, (3, 30, 6))
        exact = features.double().requires_grad_()
        around, own = exact[torch.arange(3)[:, None, None], neighbors], exact[:, :, None]
        edges = torch.cat([around - own, own.expand_as(around)], dim=3)
        results = [
            ours.train(training)(features.requires_grad_(), neighbors),
            plain.train(training).mlp(edges).max(dim=2).values,
        ]
        found, expected = (
            [
                result,
                *torch.autograd.grad(result.sin().sum(), [given, *net.parameters()]),
                *net.buffers(),
            ]
            for result, given, net in zip(results, (features, exact), (ours, plain), strict=True)
        )
        for pair in zip(found, expected, strict=True):
            assert_agrees(*pair)


def test_embedding_some_patches_equals_choosing_among_all():
    torch.manual_seed(0)
    net, patches = MiniPointNet(3, (8, 16, 12), 10), torch.randn(3, 6, 5, 3)
    wanted = torch.rand(3, 6).argsort()[:, :2]
    local = net.first(patches.flatten(0, 2)).view(3, 6, 5, -1)
    joined = net.join(torch.cat([local.amax(dim=2, keepdim=True).expand_as(local), local], dim=3))
    tokens = net.second(joined.flatten(0, 2)).view(3, 6, 5, -1).amax(dim=2)
    torch.testing.assert_close(net(patches), tokens)
    results = [net(patches, wanted), tokens.take_along_dim(wanted[..., None], dim=1)]
    gradients = [torch.autograd.grad(each.sin().sum(), net.parameters()) for each in results]
    torch.testing.assert_close(
        (results[0], gradients[0]), (results[1], gradients[1]), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("reduced", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_a_block_equals_timms_in_either_precision(reduced, masked):
    from timm.models.vision_transformer import Block

    torch.manual_seed(0)
    ours, theirs = (
        transformer_blocks(24, 1, 3, 2, 0.0)[0],
        Block(24, 3, 2, norm_layer=torch.nn.LayerNorm),
    )
    ours.attn.qkv.weight.data *= 3
    theirs.load_state_dict(ours.state_dict())
    tokens = torch.randn(2, 9, 24)
    mask = attention_mask(torch.rand(2, 9, 3), 0.6) if masked else None
    with torch.autocast("cpu", enabled=reduced):
        own = ours(tokens, attn_mask=mask)
    expected = theirs(tokens, attn_mask=mask)
    torch.testing.assert_close(own, expected, rtol=0, atol=0.04 if reduced else 1e-5)
