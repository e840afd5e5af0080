"""No key of a config, and no override, is silently without effect."""

import re

import pytest
from support import CLASSIFY, PLAIN, TINY, refusal

from pcssl import apis
from pcssl.apis.runs.options import configure
from pcssl.errors import PcsslError


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train_dataloder = dict(batch_size=4)", "train_dataloder, which .* 'train_dataloader'"),
        ("seed = 3  # as the seed was", "sets seed, which nothing reads. Did you mean 'seeds'"),
        ("label_fracton = 0.5", "Did you mean 'label_fraction'"),
        ("load_from = 'a.pth'", "Use pretrained"),
        ("val_dataloader = dict()", "Use evaluation"),
        ("splits = dict(trian='fit')", r"splits\.trian, which .* 'train'"),
        ("stages = dict(scratch=dict(modle=dict()))", r"stages\.scratch\.modle, .* 'model'"),
        ("cases = dict(a=dict(amps='off'))", r"cases\.a\.amps, .* 'amp'"),
        ("cases = dict(a=dict(stages=dict(scratch=dict(amps=1))))", r"a\.stages\.scratch\.amps"),
        ("cases = dict(a=dict(stages=dict(scratch=dict(seeds=[1]))))", "concerns the whole run"),
        ("by_device = dict(gpu=dict())", "no device 'gpu'"),
        ("by_device = dict(cpu=dict(lr=1))", r"by_device\.cpu\.lr, which nothing reads"),
        ("randomness = dict(sed=1)", "randomness has no setting 'sed'. Did you mean 'seed'"),
        ("train_cfg = dict(max_epoch=1)", "Did you mean 'max_epochs'"),
        ("train_cfg = dict(micro_batch_size=0)", "micro_batch_size must be a whole number"),
        ("env_cfg = dict(cudnn_benchmrk=True)", "Did you mean 'cudnn_benchmark'"),
        ("log_processor = dict(window=5)", "Did you mean 'window_size'"),
        ("visualizer = dict(vis_backend=[])", "Did you mean 'vis_backends'"),
        ("default_hooks = dict(checkpoints=dict(interval=2))", "Did you mean 'checkpoint'"),
        ("default_hooks = dict(checkpoint=dict(minute=2))", "Did you mean 'minutes'"),
        ("auto_scale_lr = dict(enable=True)", "no setting 'enable'"),
        ("auto_scale_lr = dict(rule='sqrt')", "base_batch_size must be"),
        ("sync_batch_norm = 'no'", "must be True or False"),
        ("activation_checkpointing = ['backbone.block']", "Did you mean 'backbone.blocks'"),
        ("optimizers = dict(critic=dict())", "declares no optimiser 'critic'"),
        ("optim_wrapper = dict(accumulative_counts=2)", "micro_batch_size"),
        ("optim_wrapper = dict(clip_grad=dict(maxnorm=1))", "Did you mean 'max_norm'"),
        ("optim_wrapper = dict(paramwise_cfg=dict(bias_decay=0))", "'bias_decay_mult'"),
        (
            "optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(head=dict(lr_mul=2))))",
            "Did you mean 'lr_mult'",
        ),
        (
            "optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(haed=dict(lr_mult=2))))",
            "name of no weight. Did you mean 'head'",
        ),
        ("param_scheduler = [dict(type='CosineAnnealingLR', etamin=0)]", "'eta_min'"),
        ("train_dataloader = dict(persistent_workers=True)", "needs workers"),
        ("stages = dict(scratch=dict(randomness=dict(seed=5)))", "concerns the whole run"),
        ("param_scheduler = [dict(type='ReduceOnPlateauLR')]", "never get a score"),
        ("custom_hooks = [dict(type='mmengine.EMAHook')]", "EMAHook does not work"),
        ("custom_hooks = [dict(type='EarlyStoppingHook')]", "Use evaluation.select_on"),
        ("custom_hooks = None", "custom_hooks must be a list"),
        (
            "optim_wrapper = dict(clip_grad=dict(clip_value=1))",
            "'norm' has no setting 'clip_value'",
        ),
        ("optim_wrapper = dict(clip_grad=dict(max_norm='a'))", "must be a number above 0"),
        ("env_cfg = dict(mp_cfg=dict(start_method='fork'))", "Did you mean 'mp_start_method'"),
        ("dataset = dict(trainsize=5)", "Did you mean 'train_size'"),
        ("evaluation = dict(vote=5)", "Did you mean 'votes'"),
    ],
)
def test_an_unknown_key_in_a_config_is_refused(capsys, tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(f"_base_ = {str(CLASSIFY)!r}\n{line}\n")
    assert re.search(message, refusal(capsys, "train", "mine.py"))
    assert not (tmp_path / "work_dirs").exists()


def test_variables_that_a_config_or_its_heir_uses_are_no_faults(tmp_path):
    (tmp_path / "base.py").write_text(
        f"_base_ = {str(CLASSIFY)!r}\nwidth, depth, heads = 8, 2, 2\nname = 'x'\n_spare = 1\n"
        "work_dir = f'out/{name}'\nmodel = dict(backbone=dict(width=width))\n"
    )
    (tmp_path / "heir.py").write_text(
        "_base_ = 'base.py'\nfrom pathlib import Path\nlabel_fraction = len(Path('a').name)\n"
        "model = dict(backbone=dict(depth=_base_.depth, num_heads={{_base_.heads}}))\n"
    )
    tree, _ = configure(tmp_path / "heir.py", {}, None)
    assert (tree["work_dir"], tree["model"]["backbone"]["depth"]) == ("out/x", 2)
    (tmp_path / "late.py").write_text("_base_ = 'heir.py'\nwidth = 16\n")
    with pytest.raises(PcsslError, match="sets width, which nothing reads"):
        configure(tmp_path / "late.py", {}, None)


def test_settings_that_a_config_leaves_unset_can_be_overridden(tmp_path):
    (tmp_path / "c.py").write_text(PLAIN.read_text() + "dataset['root'] = '${data_root}'\n")
    options = {"train_dataloader.balance": True, "log_processor.num_digits": 2}
    tree, _ = configure(tmp_path / "c.py", options, tmp_path)
    assert tree["train_dataloader"]["balance"] and tree["data_root"] == str(tmp_path)


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        (TINY, "--seeds 1 2 --cfg-options randomness.seed=5", "randomness.seed would have no"),
        (TINY, "--cfg-options evaluation=None splits.test=val", "splits.test would have no"),
        (TINY, "--amp off --cfg-options amp=bf16", "amp is set to 'bf16' by --cfg-options"),
        (TINY, "--work-dir a --cfg-options work_dir=b", "work_dir is set to 'b'"),
        (
            PLAIN,
            "--cfg-options train_dataloader.dataset.train_size=20 dataset.train_size=9",
            "dataset.train_size would have no",
        ),
        (PLAIN, "--cfg-options custom_imports.imports=[absent]", "['absent']} failed"),
        ("pointsd/folder", "--data a --cfg-options data_root=b", "data_root is set to 'b'"),
        ("pointsd/folder", "--up-axis z --cfg-options dataset.up_axis=y", "Leave one out"),
        (
            "pointsd/folder",
            "--cfg-options train_cfg.max_epochs=1 budget.clouds=5",
            "budget.clouds would have no",
        ),
        ("pointsd/folder", "--cfg-options by_device.cpu.lr=1 by_device.cuda.lr=1", "effect here"),
    ],
)
def test_an_override_that_another_setting_undoes_is_refused(
    capsys, tmp_path, monkeypatch, config, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(capsys, "train", config, *arguments.split())


def test_a_whole_part_does_not_undo_an_override_of_its_setting():
    optimizer = dict(type="SGD", lr=1.0)
    overrides = {"optim_wrapper.optimizer.lr": 0.5, "optim_wrapper.optimizer": optimizer}
    tree, _ = configure(PLAIN, overrides, None)
    assert tree["optim_wrapper"]["optimizer"] == dict(type="SGD", lr=0.5)


def test_scoring_names_the_overrides_that_concern_only_training(tiny_run, tmp_path, log):
    options = {"model.backbone.depth": 5, "dataset.test_size": 24}
    apis.test(TINY, tiny_run / "final.pth", work_dir=tmp_path, cfg_options=options)
    assert "Warning: model.backbone.depth can have no effect on these scores" in log.text
