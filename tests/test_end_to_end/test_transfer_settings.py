"""Settings of a transfer run that are refused."""

import re

import pytest
from support import (
    CLASSIFY,
    FINETUNE,
    refusal,
)


@pytest.fixture
def encoder(tiny_run):
    return tiny_run / "final.pth"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.num_classes=10", "model.num_classes is 10, but the data has 12 classes"),
        ("model.backbone.depth=3", "model.backbone.depth is 3, but the PointTransformer .* has 2"),
        ("model.backbone.type=DGCNN", "model.backbone.type is 'DGCNN'"),
        ("label_fraction=5", "label_fraction must be above 0 and at most 1"),
        ("stages.main.train_cfg.max_epochs=9", "max_epochs is 9 in main, but 2 in its"),
        ("output_stage=scratch", "only a control"),
        ("evaluation.select_on=test", "must be 'val' or None"),
        ("evaluation.select_on=val", "names clouds that are trained on"),
        ("evaluation.vote=3", "Did you mean 'votes'"),
        ("evaluation.type=PartSegmentationProtocol", "has no setting 'votes'"),
        ("stages.scratch.model.frozen=True", "model.frozen is None in main, but True in its"),
        ("stages.scratch.optim_wrapper.optimizer.lr=1e-3x", "lr"),
        ("dataset.fraction=0.5", "scored data too.* Set label_fraction"),
        ("dataset.episode=5", "dataset.episode must be"),
        ("dataset.episode.ways=3", "needs the setting 'shots'"),
        ("model.backbone.channels.normal=3", "model.backbone.channels is {'normal': 3}"),
        ("model.frozen=no", "frozen must be True or False, not 'no'"),
        ("model.head.hidden_widths=16", "hidden_widths must be a list"),
        ("model.head.dropout=2", "dropout must be from 0"),
        ("model.head.loss.smoothing=-1", "smoothing must be from 0"),
        ("evaluation.test=None", "test must be a dict"),
        ("cases=3", "cases must be a dict"),
        ("folds=0", "folds must be a whole number"),
    ],
)
def test_a_bad_setting_is_named_before_the_first_step(capsys, encoder, tmp_path, option, message):
    arguments = ["--work-dir", tmp_path / "run", "--pretrained", encoder]
    line = refusal(
        capsys, "train", FINETUNE, *arguments, "--cfg-options", option, "dataset.train_size=60"
    )
    assert re.search(message, line) and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["model.backbone.type=DGCNN", "model.backbone.widths=[16,16]"], "a list of lists"),
        (["model.backbone.type=DGCNN", "model.backbone.k=0"], "k must be above 0"),
        (["model.backbone.type=PointNeXt", "model.backbone.radius=0"], "radius must be above 0"),
        (["train_dataloader.batch_size=1"], "Raise train_dataloader.batch_size"),
        (["label_fraction=0.3", "evaluation.select_on=val", "dataset.train_size=60"], "trained on"),
    ],
)
def test_a_bad_setting_without_a_checkpoint_is_named(capsys, tmp_path, options, message):
    assert message in refusal(
        capsys, "train", CLASSIFY, "--work-dir", tmp_path, "--cfg-options", *options
    )


def test_cases_that_compare_backbones_take_no_checkpoint(capsys, encoder):
    line = refusal(capsys, "train", "classification/modelnet40_backbones", "--pretrained", encoder)
    assert "cases compare backbones" in line
