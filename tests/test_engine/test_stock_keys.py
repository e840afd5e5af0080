"""What a user of other OpenMMLab projects writes, and values of the wrong type."""

import re
from copy import deepcopy
from functools import reduce

import pytest
from support import CLASSIFY, ROOT, refusal

from pcssl import apis
from pcssl.engine.config.loading import complete_config
from pcssl.engine.config.tree import default_config, merge, read_config
from pcssl.engine.experiment.jobs import prepare_jobs
from pcssl.engine.plan.stages import plan_stages
from pcssl.errors import PcsslError
from pcssl.settings.stock import STOCK_KEYS
from pcssl.settings.trees import children


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text):
        (tmp_path / "mine.py").write_text(f"_base_ = {str(CLASSIFY)!r}\n{text}\n")
        return "mine.py"

    return write


HARMLESS = """
default_scope = 'pcssl'
log_level = 'INFO'
load_from = None
resume = False
launcher = 'none'
val_cfg = val_dataloader = val_evaluator = None
train_cfg = dict(by_epoch=True)
randomness = dict(diff_rank_seed=False)
train_dataloader = dict(sampler=dict(type='DefaultSampler', shuffle=True))
optim_wrapper = dict(accumulative_counts=1)
"""


def test_harmless_keys_change_nothing(config):
    plain = apis.config_text(CLASSIFY)
    assert apis.config_text(config(HARMLESS)) == plain
    options = {"default_scope": "pcssl", "train_cfg.by_epoch": True}
    assert apis.config_text(CLASSIFY, cfg_options=options) == plain


def test_log_level_silences_the_console_and_the_log_for_its_run(
    config, tmp_path, capsys, no_report
):
    apis.train(config("log_level = 'WARNING'"), work_dir="quiet")
    assert capsys.readouterr().out == ""
    assert not any(path.read_text() for path in (tmp_path / "quiet").rglob("*.log"))
    apis.train(CLASSIFY, work_dir="quiet", resume=True)
    assert "finished already" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("key", "value", "replacement"),
    [
        ("val_cfg", {}, "evaluation.interval"),
        ("val_dataloader", dict(batch_size=4), "evaluation.interval"),
        ("val_evaluator", dict(type="Accuracy"), "Use evaluation"),
        ("test_evaluator", dict(type="Accuracy"), "Use evaluation"),
        ("train_cfg.val_interval", 1, "evaluation.interval"),
        ("stages.scratch.train_cfg.val_interval", 1, "evaluation.interval"),
        ("load_from", "a.pth", "--pretrained"),
        ("resume", True, "--resume"),
        ("launcher", "pytorch", "--launcher"),
        ("default_scope", "mmpretrain", "default_scope='pcssl'"),
        ("log_level", "LOUD", "Choose from: CRITICAL, DEBUG"),
        ("model_wrapper_cfg", dict(find_unused_parameters=True), "top-level find_unused"),
        ("model.backbone.init_cfg", dict(type="Pretrained", checkpoint="a"), "Use pretrained"),
        ("model.init_cfg", dict(type="Xavier"), "Use pretrained"),
        ("model.backbone.frozen_stages", 2, "model.frozen"),
        ("model.neck", dict(type="GlobalAveragePooling"), "model.head"),
        ("model.data_preprocessor", dict(type="ClsDataPreprocessor"), "model.augmentations"),
        ("data_preprocessor", dict(mean=[0]), "model.augmentations"),
        ("train_cfg.by_epoch", False, "train_cfg.max_steps"),
        ("train_cfg.type", "IterBasedTrainLoop", "train_cfg.max_steps"),
        ("optim_wrapper.type", "AmpOptimWrapper", "--amp"),
        ("optim_wrapper.accumulative_counts", 2, "micro_batch_size"),
        (
            "optim_wrapper.constructor",
            "LearningRateDecayOptimWrapperConstructor",
            "layer_decay_rate",
        ),
        ("train_dataloader.sampler", dict(type="InfiniteSampler"), "balance=True"),
        ("train_dataloader.pin_memory", True, "pins each batch"),
        ("train_dataloader.dataset.pipeline", [], "Use preprocessing"),
        ("dataset.ann_file", "a.txt", "dataset.root"),
        ("default_hooks.checkpoint.max_keep_ckpts", 1, "type='CheckpointHook'"),
        ("default_hooks.checkpoint.save_best", "auto", "evaluation.select_on"),
        ("env_cfg.dist_cfg", dict(backend="nccl"), "nccl on GPUs"),
        ("auto_scale_lr.enable", True, "base_batch_size is set"),
    ],
)
@pytest.mark.parametrize("in_file", [True, False])
def test_other_stock_keys_are_refused_with_their_replacement(
    config, tmp_path, key, value, replacement, in_file
):
    top, *rest = key.split(".")
    line = f"{top} = {reduce(lambda inner, name: {name: inner}, reversed(rest), value)!r}"
    with pytest.raises(PcsslError, match=re.escape(replacement)):
        apis.train(config(line if in_file else ""), cfg_options={} if in_file else {key: value})
    assert not (tmp_path / "work_dirs").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train_cfg = dict(_delete_=True, max_epochs='9')", "max_epochs must be a whole number"),
        ("preprocessing = 'NormalizeToUnitBall'", "preprocessing must be a list of dicts"),
        ("param_scheduler = [dict(type='StepLR', step_size='2')]", "step_size must be a number"),
        ("param_scheduler = [dict(type='StepLR')]", "StepLR refuses .* missing .*'step_size'"),
        ("param_scheduler = dict(_delete_=True, type='LinearLR', begin=5, end=2)", "larger than"),
        ("custom_hooks = [dict(type='EMAHook', momentum=0.999)]", "set momentum=0.001"),
        ("custom_hooks = [dict(type='EMAHook', priority='SOON')]", "priority cannot be"),
        (
            "model = dict(backbone=dict(embed_widths=[8]))",
            r"cannot be built.*'embed_widths': \[8\]",
        ),
        ("stages = dict(main=3)", "stages must be a dict of dicts"),
    ],
)
def test_a_mistyped_value_is_named(config, capsys, tmp_path, line, message):
    assert re.search(message, refusal(capsys, "train", config(line)))
    assert not (tmp_path / "work_dirs").exists()


def mutations(node, value):
    """Copies of the config in which one value, at any depth, is replaced."""
    for name, child in children(node).items():
        for changed in (value, *mutations(child, value)):
            twin = dict(node) if isinstance(node, dict) else list(node)
            twin[name if isinstance(node, dict) else int(name)] = changed
            yield twin


@pytest.mark.parametrize("value", ["x", 0.5, None, [1]])
def test_no_value_of_a_wrong_type_gives_a_traceback(tmp_path, value):
    written, source = read_config(CLASSIFY)
    outcomes = []
    for mutated in mutations(merge(default_config(), written), value):
        try:
            tree = complete_config(CLASSIFY, deepcopy(mutated), source, {})
            prepare_jobs(plan_stages(tree, tmp_path))
            outcomes.append("accepted")
        except PcsslError:
            outcomes.append("refused")
    assert outcomes.count("refused") > 2 * outcomes.count("accepted")


def test_the_page_lists_every_stock_key_and_its_config_trains(tmp_path, no_report):
    page = (ROOT / "docs/openmmlab.md").read_text("utf-8")
    assert [key for key in STOCK_KEYS if not re.search(rf"[`.]{key}[`=]", page)] == []
    (tmp_path / "mine.py").write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    options = {"dataset.train_size": 60, "dataset.test_size": 12, "train_cfg.max_epochs": 2}
    apis.train(tmp_path / "mine.py", work_dir=tmp_path / "run", cfg_options=options)
    assert (tmp_path / "run/main/epoch_2.pth").is_file()
    assert "on val: accuracy" in (tmp_path / "run/run.log").read_text()
