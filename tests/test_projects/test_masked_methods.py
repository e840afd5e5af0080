"""MaskPoint, Point-M2AE and ReCon."""

import math
from dataclasses import replace

import pytest
import torch
from methods import build, chamfer, clouds, draws
from pcssl.projects.recon import TextModel
from torch.testing import assert_close

from pcssl.datasets import ProceduralShapes
from pcssl.datasets.loading import collate
from pcssl.errors import PcsslError

OCCUPANCY = dict(type="OccupancyDecoder", num_heads=2)
SCALES = dict(type="MultiScaleTransformer", num_centers=(24, 12, 6), neighbors=(4, 3, 2), depth=1)
SCALES |= dict(widths=(8, 8, 16), num_heads=2, embed_widths=(8, 8, 8))


def test_mask_point_leaves_out_fakes_near_the_surface_and_takes_the_focal_loss():
    task, batch = build("MaskPoint", OCCUPANCY, queries=30), clouds()
    queries, counts = task.draw_queries(batch.dense(), draws())
    away = (queries[:, :, None] - batch.dense()[:, None]).norm(dim=3).amin(dim=2)
    spacing = torch.cdist(queries[:, :30], queries[:, :30]).sort().values[..., 1].mean(1, True)
    assert not away[:, :30].any() and counts[:, :30].all()
    assert counts[:, 30:].equal(away[:, 30:] >= spacing) and 0 < counts[:, 30:].sum() < 90

    last = task.head.out[-1]
    last.weight.data.zero_()
    last.bias.data = torch.tensor([0.0, math.log(3)])  # chances of 1/2 for off, and 3/4 for on
    real = (0.75 * 0.5**2 * math.log(2) + 0.25 * 0.25**2 * math.log(4 / 3)) / 2
    fake = (0.25 * 0.5**2 * math.log(2) + 0.75 * 0.75**2 * math.log(4)) / 2
    fakes = counts[:, 30:].sum(dim=1)
    assert_close(task(batch, draws())["loss"], ((30 * real + fakes * fake) / (30 + fakes)).mean())


def test_mask_points_queries_do_not_see_each_other():
    task = build("MaskPoint", OCCUPANCY)
    masked, queries = task.masked(clouds(), draws()), clouds(seed=1).dense()
    assert_close(task.logits(masked, queries)[:, :5], task.logits(masked, queries[:, :5]))


def multi_scale():
    head = dict(type="MultiScaleDecoder", points=5, num_heads=2)
    return build("PointM2AE", head, backbone=SCALES, mask_ratio=0.7)


def test_point_m2aes_visible_tokens_are_the_members_of_visible_ones_and_see_no_other_point():
    task, batch = multi_scale(), clouds()
    scales = task.backbone.group(batch)
    visible = task.draw_visible(scales, draws())
    assert (visible[2].sum(dim=1) == 2).all()
    seen = torch.zeros(3, 48, dtype=torch.bool)
    for row in range(3):
        members = [
            scale.members[row, own[row]].unique()
            for scale, own in zip(scales, visible, strict=True)
        ]
        for below, own in zip(visible[:2], members[1:], strict=True):
            assert below[row].nonzero()[:, 0].equal(own)
        seen[row, members[0]] = True

    def predicted(moved):
        other = replace(batch, coords=batch.coords + moved.view(-1, 1))
        return task.head(task.backbone.encode(other, scales, visible), visible)[0]

    assert_close(predicted(~seen), predicted(seen & False))
    assert not predicted(seen).allclose(predicted(seen & False))


def test_point_m2aes_loss_is_on_the_hidden_middle_tokens():
    task = multi_scale()
    predicted, true, hidden, _ = task.reconstruct(clouds(), draws())
    assert true.neighbors.shape == (3, 12, 3, 3) and not true.neighbors[:, :, 0].any()
    each = [
        chamfer(a[own], b[own]).mean()
        for a, b, own in zip(predicted[1], true[1], hidden, strict=True)
    ]
    assert_close(task(clouds(), draws())["loss"], sum(each) / 3)


def recon(**settings):
    backbone = dict(
        type="ReConTransformer", width=16, depth=2, num_heads=2, num_patches=8, patch_size=8
    )
    return build(
        "ReCon",
        dict(type="PatchDecoder", depth=1, num_heads=2),
        backbone=backbone | dict(embed_widths=(8, 8, 8)),
        pictures=dict(type="Pictures", size=16, views=[(0, 0)]),
        teacher=dict(type="CoarsePixels", side=2),
        text_teacher=dict(type="WordCodes", width=3),
        **settings,
    )


def test_recons_teachers_reach_the_queries_alone_and_its_text_is_the_clouds_class():
    task, dataset = recon(prompts=["one {}"]), ProceduralShapes(train_size=3, num_points=48)
    task.prepare(dataset)
    task.to_text.weight.data.zero_()
    losses = task(collate([dataset[2], dataset[0]]), draws(2))
    wanted = task.text_teacher([f"one {name}" for name in dataset.class_names()[[2, 0]]])
    errors = (wanted - task.to_text.bias).abs()
    assert_close(losses["text_loss"], (errors.square() / 2).where(errors < 1, errors - 0.5).mean())
    (losses["image_loss"] + losses["text_loss"]).backward()
    reached = {
        name.partition(".")[0]
        for name, weight in task.backbone.named_parameters()
        if weight.grad is not None and weight.grad.any()
    }
    assert reached == {"query_tokens", "query_positions", "query_blocks", "norm"}


def test_recon_needs_names_in_words(tmp_path):
    dataset = ProceduralShapes(train_size=2, num_points=48)
    dataset.classes = ["02691156", "03001627"]
    with pytest.raises(PcsslError, match="names in words"):
        recon().check_data(dataset)
    (names := tmp_path / "names.json").write_text('{"02691156": "airplane"}')
    with pytest.raises(PcsslError, match=r"names\.json"):
        recon(names=str(names)).check_data(dataset)


@pytest.mark.parametrize("kind", ["bert", "clip"])
def test_a_text_model_gives_the_librarys_feature_whatever_the_padding(kind, tmp_path):
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[MASK]", "a", "tall", "chair", "[SEP]"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    tokenizer = transformers.BertTokenizer.from_pretrained(tmp_path)
    sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
    text = sizes | dict(vocab_size=8, bos_token_id=2, eos_token_id=7, pad_token_id=0)
    given = tokenizer(["a chair"], return_tensors="pt").input_ids
    if kind == "bert":
        model = transformers.BertModel(transformers.BertConfig(**text)).eval()
        expected = model(given).last_hidden_state.mean(dim=1)
    else:
        config = transformers.CLIPConfig(text_config=text, vision_config=sizes, projection_dim=4)
        model = transformers.CLIPModel(config).eval()
        expected = model.text_projection(model.text_model(given).pooler_output)
    for each in (model, tokenizer):
        each.save_pretrained(tmp_path)
    assert_close(TextModel(str(tmp_path))(["a chair", "a tall tall chair"])[:1], expected)
