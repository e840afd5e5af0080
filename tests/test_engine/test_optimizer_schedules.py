"""Layer-wise decay, and schedules of other parameters than the learning rate."""

import math

import pytest
import torch
from interruptions import train_in_pieces
from support import CLASSIFY, PLAIN, SMALL_BACKBONES, assert_same_run, assert_same_tensors, weights
from timm.models.vision_transformer import VisionTransformer
from timm.optim import param_groups_layer_decay
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from pcssl.apis import train
from pcssl.engine.optim.layer_decay import layer_scales
from pcssl.errors import PcsslError
from pcssl.models.backbones import build_backbone
from pcssl.structures import PointBatch

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def steps():
    """The parameter groups as the optimiser sees them in each step."""
    seen = []

    def record(optimizer, *_):
        seen.append([dict(group) for group in optimizer.param_groups])

    with register_optimizer_step_pre_hook(record):
        yield seen


def timms_scales(model):
    groups = param_groups_layer_decay(model, layer_decay=0.5)
    return {weight: group["lr_scale"] for group in groups for weight in group["params"]}


def scales_by_name(config):
    backbone, batch = build_backbone(config), PointBatch.from_dense(torch.rand(1, 64, 3))
    scales = layer_scales(backbone, lambda: backbone.frozen_features(batch), 0.5)
    return backbone, {name: scales[weight] for name, weight in backbone.named_parameters()}


def test_a_vit_gets_timms_scales():
    vit = VisionTransformer(img_size=16, patch_size=8, embed_dim=8, depth=3, num_heads=2)
    expected, head = timms_scales(vit), vit.head
    vit.head = nn.Identity()
    scales = layer_scales(vit, lambda: vit(torch.rand(1, 3, 16, 16)), 0.5)
    assert scales | dict.fromkeys(head.parameters(), 1.0) == expected


def test_the_point_transformer_gets_timms_scales():
    backbone, scales = scales_by_name(SMALL_BACKBONES["transformer"] | {"class_token": True})
    model = nn.ModuleDict({"net": backbone, "head": nn.Linear(1, 1)})
    model.group_matcher = lambda coarse: dict(
        stem=r"^net\.(?:patch_net|widen|position|class_)",
        blocks=[(r"^net\.blocks\.(\d+)", None), (r"^net\.norm", (99999,))],
    )
    expected = timms_scales(model)
    assert scales == {name: expected[weight] for name, weight in backbone.named_parameters()}


@pytest.mark.parametrize(
    ("config", "in_order"),
    [
        (SMALL_BACKBONES["pointnext"], ["stem", "stages.0", "stages.1"]),
        (SMALL_BACKBONES["pointnet2_multi"], ["levels.0.1", "levels.1.0"]),
        (SMALL_BACKBONES["dgcnn"] | {"transform_net": True}, ["transform.", "convs.0", "embed"]),
        (
            dict(type="PointTransformerV3", voxel_size=0.1),
            ["stem", "encoder.0", "pools.0", "encoder.1", "decoder.1", "decoder.0"],
        ),
        (dict(type="SparseUNet", voxel_size=0.1), ["stem", "down.0", "down.1", "up.0", "up.3"]),
    ],
)
def test_other_backbones_are_ordered_as_data_flows(config, in_order):
    _, scales = scales_by_name(config)
    by_part = [{scales[name] for name in scales if name.startswith(part)} for part in in_order]
    values = [value for (value,) in by_part]
    assert values == sorted(set(values)) and values[-1] == 0.5


def test_layer_decay_scales_the_whole_schedule_and_spares_the_control(tmp_path, steps):
    train(CLASSIFY, work_dir=tmp_path / "first")
    steps.clear()
    options = {"param_scheduler": [dict(type="CosineAnnealingLR", eta_min=5e-4, by_epoch=False)]}
    source = tmp_path / "first/final.pth"
    train(CLASSIFY, work_dir=tmp_path / "plain", cfg_options=options, pretrained=source)
    rates = [(groups[0]["lr"], groups[-1]["lr"]) for groups in steps]
    steps.clear()
    options["optim_wrapper.paramwise_cfg.layer_decay_rate"] = 0.5
    train(CLASSIFY, work_dir=tmp_path / "decayed", cfg_options=options, pretrained=source)
    for (backbone, head), groups in zip(rates[:6], steps[:6], strict=True):
        assert {group["lr"] for group in groups} == {head, backbone / 2, backbone / 4}
    controls = (weights(tmp_path / run / "scratch/final.pth") for run in ("plain", "decayed"))
    assert_same_tensors(*controls)


@pytest.mark.parametrize(
    "optimizer",
    [dict(type="AdamW"), dict(type="SGD", momentum=0.9), dict(type="MuonAdamW", sides=(3, 12))],
    ids=lambda optimizer: optimizer["type"],
)
def test_momentum_and_weight_decay_follow_their_schedules_and_resume(tmp_path, steps, optimizer):
    cosine = dict(by_epoch=False, T_max=9)
    options = {
        "optim_wrapper.optimizer": optimizer | dict(lr=0.01, weight_decay=0.04),
        "optim_wrapper.paramwise_cfg": dict(bias_decay_mult=0.0),
        "param_scheduler": [
            dict(type="CosineAnnealingMomentum", eta_min=0.5, T_max=3, convert_to_iter_based=True),
            dict(
                type="CosineAnnealingParamScheduler",
                param_name="weight_decay",
                eta_min=0.4,
                **cosine,
            ),
        ],
        "default_hooks.checkpoint.minutes": 0,
    }
    train(PLAIN, work_dir=tmp_path / "unbroken", cfg_options=options)
    assert len(steps) == 9
    for step, (matrices, biases) in enumerate(steps):
        left = (1 + math.cos(math.pi * step / 9)) / 2
        momentum = matrices["betas"][0] if "betas" in matrices else matrices["momentum"]
        assert momentum == pytest.approx(0.5 + 0.4 * left)
        assert matrices["weight_decay"] == pytest.approx(0.4 - 0.36 * left)
        assert biases["weight_decay"] == 0
    train_in_pieces(PLAIN, tmp_path / "broken", options, 4)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param_scheduler": dict(type="LinearParamScheduler")}, "param_name must be one of"),
        (
            {"param_scheduler": dict(type="LinearParamScheduler", param_name="momentum")},
            "CosineAnnealingMomentum",
        ),
        ({"param_scheduler": dict(type="LinearLR", param_name="eps")}, "no setting 'param_name'"),
        ({"optim_wrapper.paramwise_cfg.layer_decay_rate": 2}, "at most 1"),
    ],
)
def test_what_cannot_be_scheduled_is_refused(tmp_path, options, message):
    with pytest.raises(PcsslError, match=message):
        train(PLAIN, work_dir=tmp_path / "run", cfg_options=options)
    assert not (tmp_path / "run").exists()
