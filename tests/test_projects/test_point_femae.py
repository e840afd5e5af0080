import torch
from methods import build, chamfer, clouds, draws, shaken
from support import SMALL_BACKBONE, count_parameters

from pcssl.registry import MODELS

BACKBONE = SMALL_BACKBONE | dict(type="LocalTransformer", variant="point_mae", k=3)
HEAD = dict(type="PatchDecoder", depth=1, num_heads=2)


def test_it_has_the_authors_41_5_million_weights():
    config = dict(
        type="PointFEMAE", backbone=dict(type="LocalTransformer"), head=dict(type="PatchDecoder")
    )
    with torch.device("meta"):
        assert count_parameters(MODELS.build(config)) == 41_523_904


def test_each_block_is_followed_by_an_edge_convolution_over_the_nearest_centres():
    backbone = shaken(BACKBONE)
    centers, neighbors = backbone.group(batch := clouds(1))
    tokens, nearest = (
        backbone.embed(neighbors),
        torch.cdist(centers[0], centers[0]).argsort()[:, :3],
    )
    for block, local in zip(backbone.blocks, backbone.local, strict=True):
        tokens = block(tokens + backbone.position(centers))
        own = local.norm(tokens[0])
        edges = torch.cat([own[nearest] - own[:, None], own[:, None].expand(-1, 3, -1)], dim=2)
        tokens = tokens + local.out(local.edges.mlp(edges).amax(dim=1))
    torch.testing.assert_close(backbone(batch).levels[0].dense(), backbone.norm(tokens))


def test_only_the_branch_with_a_hidden_block_uses_the_local_modules():
    task, batch = build("PointFEMAE", HEAD, backbone=BACKBONE), clouds()
    branches, losses = task.branches(batch, draws()), task.loss(batch, draws())
    for name, (masked, predicted) in branches.items():
        expected = chamfer(predicted.flatten(0, 1), masked.hidden.neighbors.flatten(0, 1)).mean()
        torch.testing.assert_close(losses[f"{name}_loss"], expected)
        task.zero_grad()
        losses[f"{name}_loss"].backward(retain_graph=True)
        for part in (task.backbone.local, task.local_head):
            assert (next(part.parameters()).grad is not None) == (name == "local")
    visible, hidden, _ = branches["local"][0]
    to_hidden, to_visible = (torch.cdist(hidden.centers, e.centers) for e in (hidden, visible))
    assert (to_hidden.amax(dim=2) <= to_visible.amin(dim=2)).any(dim=1).all()
