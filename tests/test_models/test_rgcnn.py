import pytest
import torch
from support import CLASSIFY, SMALL_BACKBONES, assert_agrees, count_parameters, weights

from pcssl.apis import train
from pcssl.errors import PcsslError
from pcssl.models.backbones import RGCNN
from pcssl.structures import PointBatch


def test_layers_equal_filters_in_the_spectrum_and_the_loss_a_sum_over_edges():
    torch.manual_seed(0)
    net, clouds = RGCNN((6, 5), (4, 3), (3.0, 0.5), regularization=0.1), torch.rand(2, 30, 3)
    output, pooled, roughness = net(PointBatch.from_dense(clouds)), [], 0
    for x in clouds.double():
        for conv, beta in zip(net.convs, (3.0, 0.5), strict=True):
            edges = (-beta * torch.cdist(x, x) ** 2).exp()
            roots = edges.sum(dim=1, keepdim=True).sqrt()
            values, vectors = torch.linalg.eigh(torch.eye(30) - edges / roots / roots.T)
            parts = conv.dense.linear.weight.double().chunk(conv.terms, dim=1)
            x = sum(
                vectors * (k * values.acos()).cos() @ vectors.T @ x @ part.T
                for k, part in enumerate(parts)
            )
            x = (x + conv.dense.linear.bias).relu()
            roughness += (edges * torch.cdist(x / roots, x / roots) ** 2).sum() / 2
        pooled.append(x.amax(dim=0))
    assert_agrees(output.pooled, torch.stack(pooled))
    assert_agrees(output.losses["smoothness_loss"], 0.1 * roughness / 2)


def test_the_defaults_have_the_authors_sizes_and_a_large_cloud_is_refused():
    net = RGCNN()
    assert count_parameters(net) == (6 * 3 + 1) * 128 + (5 * 128 + 1) * 512 + (3 * 512 + 1) * 1024
    with pytest.raises(PcsslError, match="at most 4,096"):
        net(PointBatch.from_dense(torch.zeros(1, 5000, 3)))


def test_the_smoothness_loss_reaches_training(tmp_path, no_report):
    roughness, clouds = [], PointBatch.from_dense(torch.rand(4, 64, 3) - 0.5)
    for weight in (0.0, 1.0):
        settings = SMALL_BACKBONES["rgcnn"] | dict(regularization=weight)
        train(
            CLASSIFY,
            work_dir=tmp_path / str(weight),
            cfg_options={"model.backbone": settings, "train_cfg.max_epochs": 8},
        )
        net, stored = RGCNN((8, 16), (3, 2), (4.0, 1.0)), weights(tmp_path / f"{weight}/final.pth")
        net.load_state_dict({key: stored[f"backbone.{key}"] for key in net.state_dict()})
        roughness.append(net(clouds).losses["smoothness_loss"])
    assert roughness[1] < 0.9 * roughness[0]
