"""PointMLP and PointCNN against their definitions."""

import pytest
import torch
from methods import shaken
from support import EVERY_BACKBONE, count_parameters
from torch.nn import functional

from pcssl import ops
from pcssl.models.backbones import build_backbone
from pcssl.models.backbones.point_cnn import XConv
from pcssl.models.heads import ClassifierHead
from pcssl.structures import PointBatch

ELITE = dict(widths=(32, 64, 128, 256, 256), depths=(1, 1, 2, 1), expansion=0.25)


# With a head of 40 classes. PointCNN's paper and MVTN's give 0.6 M and, for the ResNet, 11.2 M;
# the others are the counts of their authors' code.
@pytest.mark.parametrize(
    ("config", "hidden_widths", "count"),
    [
        (dict(type="PointMLP"), (512, 256), 13_238_504),
        (dict(type="PointMLP", **ELITE), (512, 256), 716_232),
        (dict(type="SimpleView"), (128,), 803_992),
        (dict(type="P2P"), (), 11_280_715),
        (dict(type="PointCNN"), (), pytest.approx(0.6e6, rel=0.01)),
        (dict(type="MVCNN"), (), pytest.approx(11.2e6, rel=0.01)),
    ],
)
def test_parameter_counts_are_the_published_ones(config, hidden_widths, count):
    with torch.device("meta"):
        backbone = build_backbone(config)
        head = ClassifierHead(backbone.pooled_width, 40, hidden_widths)
    assert count_parameters(backbone) + count_parameters(head) == count


def test_pointmlp_normalises_each_group_about_its_centre_by_one_deviation_for_the_cloud():
    backbone, points = shaken(EVERY_BACKBONE["pointmlp"]), torch.rand(40, 3)
    found, features = backbone(PointBatch.from_dense(points[None])).pooled[0], backbone.stem(points)
    for stage in backbone.stages:
        centers = ops.farthest_point_sample(points[None], len(points) // 2)[0]
        groups = features[torch.cdist(points[centers], points).argsort(dim=1)[:, :4]]
        own = features[centers, None].expand_as(groups)
        affine = stage.scale * (groups - own) / ((groups - own).std() + 1e-5) + stage.shift
        pooled = stage.before(stage.transfer(torch.cat([affine, own], dim=2))).amax(dim=1)
        points, features = points[centers], stage.after(pooled)
    torch.testing.assert_close(found, features.amax(dim=0))


def test_an_x_convolution_equals_one_of_grouped_2d_convolutions():
    torch.manual_seed(0)
    k, conv = 4, XConv(4, 5, 3, 2, 6).eval().requires_grad_(False)
    offsets, features = torch.randn(7, k, 3), torch.randn(7, k, 5)

    def depthwise(values, layer):  # a kernel of 1 × k over [N, k, C]
        width = values.shape[2]
        kernel = layer.weight.view(-1, 1, 1, k)
        return functional.conv2d(values.mT[:, :, None], kernel, groups=width).flatten(1)

    first, second, third = conv.matrix
    matrices = first(offsets.flatten(1)).view(-1, k, k)
    matrices = second.norm(functional.elu(depthwise(matrices, second.layer))).view(-1, k, k)
    matrices = third.norm(depthwise(matrices, third.layer)).view(-1, k, k)
    mixed = matrices @ torch.cat([conv.lift(offsets), features], dim=2)
    expected = conv.pointwise(depthwise(mixed, conv.depthwise))
    torch.testing.assert_close(conv(offsets[None], features[None])[0], expected)


def test_pointcnn_takes_every_second_neighbour_at_a_dilation_of_two():
    backbone, points, seen = shaken(EVERY_BACKBONE["pointcnn"]), torch.rand(1, 30, 3), []
    backbone.convs[1].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    centers = backbone(PointBatch.from_dense(points)).levels[1].coords
    distances = torch.cdist(centers, points[0]).sort(dim=1).values
    torch.testing.assert_close(seen[0][0].norm(dim=2), distances[:, :8:2], atol=1e-3, rtol=0)
