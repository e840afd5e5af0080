import math

import pytest
import torch
from methods import build, chamfer, clouds, draws
from support import assert_agrees, count_parameters, golden
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import pcssl
from pcssl.apis import convert
from pcssl.checkpoint import Checkpoint
from pcssl.models.tasks import Task, load_task
from pcssl.structures import PointBatch

GRAPH = dict(width=8, graph_widths=(8, 8))
DVAE = dict(
    type="PatchDVAE",
    backbone=dict(type="PatchGraphNet", words=12, num_patches=8, patch_size=8, **GRAPH),
    head=dict(type="WordDecoder", widths=(8,), fine_widths=(8,), **GRAPH),
)


@pytest.fixture
def bert(tmp_path):
    state = build("PatchDVAE", **DVAE).state_dict()
    Checkpoint(DVAE, state, [], "z", {}, [], {}, 0).save(path := tmp_path / "dvae.pth")
    return build("PointBERT", tokenizer=str(path), warm_start=False, negatives=5, contrast_width=4)


def test_the_dvae_anneals_and_is_pulled_towards_using_every_word(monkeypatch):
    task, temperatures = build("PatchDVAE", **DVAE), []
    monkeypatch.setattr(functional, "gumbel_softmax", lambda e, t: temperatures.append(t) or e)
    patches = task.backbone.group(clouds(), start=draws().integers(0, 48))
    logits, true = task.logits(patches), patches.neighbors.flatten(0, 1)
    usage = logits.softmax(dim=2).mean(dim=1)
    divergence = functional.kl_div(
        usage.log(), torch.full_like(usage, 1 / 12), reduction="batchmean"
    )
    for task.progress, weight in ((0, 0), (0.3, 0.05), (0.8, 0.1)):
        losses = task(clouds(), draws())
        assert_close(losses["spread_loss"], weight * divergence)
    assert temperatures == pytest.approx(
        [1, 0.0625 + 0.9375 * math.cos(0.3 * math.pi) ** 2, 0.0625]
    )
    distances = sum(chamfer(e, true, 1).mean() / 2 for e in task.head(logits, patches.centers))
    assert_close(losses["points_loss"], distances)


def test_a_mask_is_a_block_whose_points_reach_nothing(bert):
    line = torch.arange(64.0)[None, :, None].expand(200, -1, 3)
    masks = bert.draw_mask(line, draws(200))
    assert (masks.sum(dim=1).min(), masks.sum(dim=1).max()) == (16, 28)
    assert (masks.int().diff().abs().sum(dim=1) <= 2).all()
    patches = bert.backbone.group(clouds())
    mask = bert.draw_mask(patches.centers, draws())
    moved = patches._replace(neighbors=patches.neighbors + mask[..., None, None])
    assert_close(*(bert.readout(bert.backbone, each, mask) for each in (patches, moved)))


def test_a_mix_has_the_words_of_its_patches_and_picks_both_keys_by_their_shares(bert, monkeypatch):
    seen, targets = [], []
    bert.readout.register_forward_pre_hook(lambda _, given: seen.append(given[1]))
    monkeypatch.setattr(bert, "_word_loss", lambda _, words, mask: targets.append(words) or 0)
    bert(clouds(4), draws(4))
    (plain, mix), partners = seen, [1, 0, 3, 2]
    own = (mix.centers == plain.centers).all(dim=2)
    assert 4 < own.sum() < 28 and mix.neighbors[~own].equal(plain.neighbors[partners][~own])
    assert targets[0].equal(bert.tokenizer.network.logits(plain).argmax(dim=2))
    assert targets[1].equal(targets[0].where(own, targets[0][partners]))

    queries, keys, shares = torch.randn(4, 4), torch.randn(4, 4), torch.rand(4)
    soft = functional.pad(shares.diag() + (1 - shares)[:, None] * torch.eye(4)[partners], (0, 5))
    logits = queries @ torch.cat([keys, bert.queue]).T / 0.07
    assert_close(bert.contrast(queries, keys, shares), functional.cross_entropy(logits, soft))
    oldest_kept = bert.queue[0].clone()
    bert.after_step()
    assert bert.queue[:4].equal(bert.newest_keys) and bert.queue[4].equal(oldest_kept)


class PlainGraph(nn.Module):
    """By convolutions on every edge, under the published names."""

    def __init__(self, out_width):
        super().__init__()
        self.input_trans = nn.Conv1d(256, 128, 1)
        sizes = [(256, 256), (512, 512), (1024, 512), (1024, 1024), (2304, out_width)]
        for number, (before, after) in enumerate(sizes, 1):
            conv = (nn.Conv2d if number < 5 else nn.Conv1d)(before, after, 1, bias=False)
            norm = nn.GroupNorm(4, after)
            nn.init.normal_(norm.weight)
            self.add_module(f"layer{number}", nn.Sequential(conv, norm, nn.LeakyReLU(0.2)))

    def forward(self, tokens, centers):
        near = torch.cdist(centers, centers)[0].topk(4, largest=False).indices
        first, *edges, last = self.children()
        hidden = [first(tokens.mT)]
        for layer in edges:
            there, here = hidden[-1][:, :, near], hidden[-1][..., None].expand(-1, -1, -1, 4)
            hidden.append(layer(torch.cat([there - here, here], dim=1)).amax(dim=3))
        return last(torch.cat(hidden[1:], dim=1)).mT


def converted(state, folder):
    (folder / "ours.pth").unlink(missing_ok=True)
    torch.save({"base_model": {f"module.{k}": v for k, v in state.items()}}, folder / "theirs.pth")
    convert(folder / "theirs.pth", folder / "ours.pth")
    return Checkpoint.load(folder / "ours.pth")


@torch.no_grad()
def test_a_published_dvae_converts_and_computes_what_its_layers_do(published, tmp_path):
    torch.manual_seed(0)
    plain = nn.ModuleDict(
        dict(dgcnn_1=PlainGraph(8192), dgcnn_2=PlainGraph(256), decoder=nn.Module())
    )
    plain.codebook = nn.Parameter(torch.randn(8192, 256))
    plain.decoder.mlp = nn.Sequential(
        nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 24)
    )
    blocks = [(nn.Conv1d(width, 512, 1), nn.BatchNorm1d(512), nn.ReLU()) for width in (261, 512)]
    plain.decoder.final_conv = nn.Sequential(*blocks[0], *blocks[1], nn.Conv1d(512, 3, 1))
    state = plain.eval().state_dict()
    state |= {k: v for k, v in published("pointsd_encoder").items() if k.startswith("encoder.")}
    task = load_task(converted(state, tmp_path), "", Task)
    assert (len(state), count_parameters(task)) == (75, 27_620_891)

    tokens, centers = torch.randn(1, 9, 256), torch.randn(1, 9, 3)
    logits = plain.dgcnn_1(tokens, centers)
    assert_agrees(task.backbone.graph(tokens, centers), logits)
    codes = plain.dgcnn_2(logits.softmax(dim=2) @ plain.codebook, centers)[0]
    coarse = plain.decoder.mlp(codes).view(9, 8, 3).repeat_interleave(4, dim=1)
    grid = 0.05 * torch.tensor([[-1, -1], [-1, 1], [1, -1], [1, 1]] * 8).expand(9, -1, -1)
    joined = torch.cat([codes[:, None].expand(-1, 32, -1), grid, coarse], dim=2)
    fine = coarse + plain.decoder.final_conv(joined.mT).mT
    assert_agrees(task.head(logits.softmax(dim=2), centers)[1], fine)


@torch.no_grad()
def test_a_published_encoder_and_classifier_convert(shared, published, tmp_path):
    """PointSD's Transformer is Point-BERT's, so its reference outputs serve."""
    state = published("pointsd_classifier")["base_model"]
    own = {k.removeprefix("module."): v for k, v in state.items() if "finetune" not in k}
    expected, extra = golden(shared, "pointsd_classifier"), torch.zeros(1)
    pretext = dict.fromkeys(["mask_token", "lm_head.weight", "cls_head.0.weight"], extra)
    others = dict.fromkeys(["queue", "transformer_k.norm.weight", "dvae.codebook"], extra)
    converted({f"transformer_q.{k}": v for k, v in (own | pretext).items()} | others, tmp_path)
    assert_agrees(
        pcssl.load_encoder(tmp_path / "ours.pth")(expected["points"]), expected["features"]
    )

    head = nn.Sequential(nn.Linear(768, 256), nn.ReLU(), nn.Dropout(), nn.Linear(256, 40)).eval()
    checkpoint = converted(own | head.state_dict(prefix="cls_head_finetune."), tmp_path)
    task = load_task(checkpoint, "", Task)
    assert count_parameters(task) == 22_065_960
    assert_agrees(
        task.logits(PointBatch.from_dense(expected["points"])), head(expected["features"])
    )
