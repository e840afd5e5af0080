"""Agreement with the outputs of the authors' code."""

import json
import re

import pytest
import torch
from diffusers import UNet2DConditionModel
from pcssl.projects.pointsd import AlignmentProjector, StageOneTeacher, TokenProjector
from pcssl.projects.pointsd.adapter import Adapter
from support import assert_agrees, count_parameters, golden
from teachers import save_stable_diffusion

import pcssl
from pcssl.checkpoint import Checkpoint, load_strictly
from pcssl.checkpoint.published import rename
from pcssl.cli import main
from pcssl.models.published import transformer_names
from pcssl.registry import MODELS
from pcssl.structures import PointBatch

ALIGNMENT_NAMES = {
    r"^latents$": "query",
    r"(layers\.\d)\.0\.norm1": r"\1.source_norm",
    r"(layers\.\d)\.0\.norm2": r"\1.query_norm",
    r"(layers\.\d)\.0\.": r"\1.",
    r"(layers\.\d)\.1\.": r"\1.mlp.",
}


@pytest.mark.parametrize("prefix", ["", "module."])
def test_a_converted_encoder_gives_the_authors_features(shared, published, tmp_path, prefix):
    torch.save(
        {prefix + key: value for key, value in published("pointsd_encoder").items()},
        tmp_path / "ckpt-stage2.pt",
    )
    assert main(["convert", str(tmp_path / "ckpt-stage2.pt"), str(tmp_path / "ours.pth")]) == 0
    encoder, expected = pcssl.load_encoder(tmp_path / "ours.pth"), golden(shared, "pointsd_encoder")
    assert not encoder.training
    assert_agrees(encoder(expected["points"]), expected["features"])

    # Raw clouds have z up; these weights want y up.
    y_up = expected["points"].double() - expected["points"].double().mean(dim=1, keepdim=True)
    y_up /= y_up.norm(dim=2).amax(dim=1)[:, None, None]
    x, y, z = y_up.unbind(dim=2)
    assert_agrees(encoder.embed(torch.stack([x, -z, y], dim=2) * 8), encoder(y_up).detach())


def test_both_stages_agree_with_the_authors_code(shared, published, tmp_path):
    expected = golden(shared, "pointsd_stages")
    unet = UNet2DConditionModel(
        **json.loads((shared / "golden" / "small_unet_config.json").read_text())
    )
    unet.load_state_dict(published("small_unet"))
    config = dict(
        type="PointToImage",
        backbone=dict(type="PointTransformer"),
        teacher=dict(
            type="StableDiffusion", name=str(save_stable_diffusion(tmp_path / "sd", unet))
        ),
        head=dict(type="TokenProjector"),
        pictures=dict(type="Pictures"),
    )
    task = MODELS.build(config).eval()
    encoder = Checkpoint({}, rename(published("pointsd_encoder"), transformer_names()), [])
    load_strictly(task.backbone, encoder.part("backbone"), "the encoder")
    load_strictly(task.head, published("pointsd_token_projector"), "the projector")
    layers = json.loads((shared / "golden" / "manifests" / "pointsd_adapter.json").read_text())[
        "layers"
    ]
    adapter = {}
    for key, value in published("pointsd_adapter").items():
        index, matrix = key.removesuffix("_ip.weight").split(".")
        adapter[f"{layers[index].replace('.', '/')}.{matrix}.weight"] = value
    load_strictly(task.teacher.adapter, adapter, "the adapter")

    features = task.backbone.frozen_features(PointBatch.from_dense(expected["points"]))
    tokens = task.tokens(features)
    prediction, target = task.teacher.denoise(
        expected["latents"], expected["noise"], expected["timesteps"], tokens
    )
    loss = task.head.loss(prediction, target)
    assert_agrees(tokens, expected["tokens"])
    assert_agrees(prediction, expected["stage1_prediction"])
    assert_agrees(loss, expected["stage1_loss"])
    assert_agrees(torch.autograd.grad(loss, tokens)[0], expected["stage1_token_gradient"])

    Checkpoint(config, task.state_dict(), []).save(tmp_path / "stage1.pth")
    target = StageOneTeacher(str(tmp_path / "stage1.pth")).from_latents(
        features, expected["latents"], expected["noise"]
    )
    head, renamed = AlignmentProjector(768, 256), {}
    for key, value in published("pointsd_alignment_projector").items():
        for theirs, ours in ALIGNMENT_NAMES.items():
            key = re.sub(theirs, ours, key)
        renamed[key] = value
    load_strictly(head, renamed, "the projector")
    assert_agrees(target, expected["stage2_target"])
    assert_agrees(head(features), expected["stage2_prediction"])
    assert_agrees(head.loss(head(features), target), expected["stage2_loss"])


def test_parameter_counts_are_the_papers():
    with torch.device("meta"):
        unet = UNet2DConditionModel(sample_size=64, cross_attention_dim=768, attention_head_dim=8)
        assert count_parameters(unet) == 859_520_964
        assert count_parameters(Adapter(unet)) == 19_169_280
        assert count_parameters(TokenProjector(768, 768)) == 2_363_904
        assert count_parameters(AlignmentProjector(768, 1280)) == 22_825_728
