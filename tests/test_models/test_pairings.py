"""Every method on every backbone, and then every downstream task on the result."""

import pytest
from support import FINETUNE, SEGMENT, SMALL_BACKBONES, TINY, assert_same_tensors
from teachers import save_transformers_model

from pcssl.apis import train
from pcssl.checkpoint import Checkpoint
from pcssl.engine import MixedPrecisionOptimWrapper
from pcssl.errors import PcsslError
from pcssl.models.backbones import Backbone
from pcssl.registry import MODELS

DATA = {
    "dataset": dict(type="ProceduralShapes", train_size=16, num_points=48),
    "preprocessing": [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=40)],
    "train_dataloader.batch_size": 8,
    "evaluation": None,
}
SMALL_HEAD = {"train_cfg.max_epochs": 1, "model.head.hidden_width": 16, "model.pictures.size": 16}
TASKS = {
    "fine-tuning": (FINETUNE, {}),
    "linear": (FINETUNE, {"model.frozen": True, "model.head.hidden_widths": ()}),
    "three layers": (FINETUNE, {"model.frozen": True, "model.head.standardize": True}),
    "parts": (SEGMENT, {}),
}


@pytest.fixture(scope="module")
def methods(tmp_path_factory):
    clip = tmp_path_factory.mktemp("clip")
    save_transformers_model(clip, "clip_tower")
    one_epoch = {f"stages.stage{number}.train_cfg.max_epochs": 1 for number in (1, 2)}
    return {
        "pointsd": (TINY, {**one_epoch, "model.mixing": None}),
        "point_mae": ("point_mae/quickstart", {"train_cfg.max_epochs": 1}),
        "crosspoint": (
            "crosspoint/quickstart",
            {**SMALL_HEAD, "model.image_tower.widths": (8,) * 4},
        ),
        "crosspoint_clip": (
            "crosspoint/modelnet40_dinov2_cpu",
            {**SMALL_HEAD, "model.teacher": dict(type="CLIPImageTower", name=str(clip))},
        ),
    }


@pytest.fixture
def without_gradient(monkeypatch):
    """Counts the trainable tensors that a step leaves out, at which DDP would stop."""
    counts, original = [], MixedPrecisionOptimWrapper.step

    def step(wrapper):
        weights = [each for group in wrapper.optimizer.param_groups for each in group["params"]]
        counts.append(sum(each.requires_grad and each.grad is None for each in weights))
        original(wrapper)

    monkeypatch.setattr(MixedPrecisionOptimWrapper, "step", step)
    return counts


@pytest.mark.parametrize("backbone", SMALL_BACKBONES)
@pytest.mark.parametrize("method", ["pointsd", "point_mae", "crosspoint", "crosspoint_clip"])
def test_a_method_on_a_backbone_serves_every_task_or_fails_when_built(
    methods, method, backbone, tmp_path, no_report, without_gradient, log
):
    config, options = methods[method]
    options = {**DATA, **options, "model.backbone": SMALL_BACKBONES[backbone]}
    if method == "point_mae" and backbone != "transformer":
        with pytest.raises(PcsslError, match="needs a backbone that offers patches"):
            train(config, work_dir=tmp_path / "pre", cfg_options=options)
        assert not without_gradient and not (tmp_path / "pre").exists()
        return
    train(config, work_dir=tmp_path / "pre", cfg_options=options)
    source = tmp_path / "pre" / "final.pth"
    before = Checkpoint.load(source).part("backbone")

    for name, (config, options) in TASKS.items():
        log.clear()
        options = {**options, "train_cfg.max_epochs": 1, "stages.scratch": None}
        metrics = train(config, work_dir=tmp_path / name, cfg_options=options, pretrained=source)
        assert "loaded 100% of the backbone" in log.text
        assert 0 <= metrics["instance_mIoU" if name == "parts" else "accuracy"] <= 100
        after = Checkpoint.load(tmp_path / name / "final.pth").part("backbone")
        if options.get("model.frozen"):
            assert_same_tensors(after, before)
        else:
            assert [
                key for key in after if after[key].ndim == 2 and after[key].equal(before[key])
            ] == []
    assert set(without_gradient) == {0}


@MODELS.register_module()
class WithoutLevels(Backbone):
    pooled_width = 4


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            dict(
                type="PartSegmentation",
                backbone=dict(type="WithoutLevels"),
                head=dict(type="PartMLPHead"),
                parts=[[0]],
            ),
            "PartMLPHead needs a backbone that offers levels",
        ),
        (
            dict(type="PartSegmentation", head=dict(type="ClassifierHead"), parts=[[0]]),
            "model.head must be a PartHead",
        ),
        (
            dict(type="PartSegmentation", head=dict(type="PropagationHead"), parts=[[0]]),
            "a backbone of 1 levels needs 2",
        ),
        (
            dict(type="Classification", head=dict(type="PartMLPHead"), num_classes=2),
            "labels points",
        ),
        (dict(type="Classification", head=dict(type="PatchDecoder"), num_classes=2), "patches"),
        (dict(type="PointMAE", head=dict(type="PatchDecoder")), "offers patches"),
        (
            dict(
                type="PointMAE",
                backbone=SMALL_BACKBONES["transformer"],
                head=dict(type="MLPProjector"),
            ),
            "model.head must be a PatchDecoder",
        ),
    ],
)
def test_a_wrong_head_fails_when_built(model, message):
    with pytest.raises(PcsslError, match=message):
        MODELS.build({"backbone": SMALL_BACKBONES["dgcnn"], **model})


def test_mixing_needs_patches(tmp_path):
    with pytest.raises(PcsslError, match=r"model\.mixing needs a backbone that offers patches"):
        train(TINY, work_dir=tmp_path, cfg_options={"model.backbone": SMALL_BACKBONES["dgcnn"]})


def test_the_propagation_head_trains_on_pointnet2(tmp_path, no_report, without_gradient):
    options = {
        "model.backbone": SMALL_BACKBONES["pointnet2"],
        "model.head": dict(type="PropagationHead", widths=((16,), (16,), (8, 8))),
    }
    assert train(SEGMENT, work_dir=tmp_path, cfg_options=options)["instance_mIoU"] > 0
    assert set(without_gradient) == {0}
