"""`EMAHook`, against MMEngine's own."""

from types import SimpleNamespace

import mmengine.hooks
import pytest
import torch
from interruptions import train_in_pieces
from mmengine.hooks import Hook
from support import PLAIN, assert_same_run, weights

from pcssl.apis import train
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import build_dataset
from pcssl.datasets.loading import collate
from pcssl.models.tasks import Task, load_task
from pcssl.registry import HOOKS

pytestmark = pytest.mark.usefixtures("no_report")
NORM = {"model.backbone.norm": True}


@HOOKS.register_module()
class StockEMA(Hook):
    """Feeds MMEngine's hook the steps that were not skipped."""

    def __init__(self, **settings):
        self.hook, StockEMA.skipped = mmengine.hooks.EMAHook(**settings), 0

    def before_train(self, runner):
        self.hook.before_run(SimpleNamespace(model=runner.task))
        StockEMA.average = self.hook.ema_model.module

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if outputs.skipped is None:
            self.hook.after_train_iter(runner, batch_idx)
        else:
            StockEMA.skipped += 1


FAULTY = {"model.type": "Faulty", "model.fault": "gradient", "model.bad": [3]}


@pytest.mark.parametrize(
    ("settings", "options", "run_ahead"),
    [
        ({}, NORM, ""),
        ({"update_buffers": True, "interval": 2}, NORM, ""),
        ({"begin_iter": 4}, {"model.type": "Adversarial"}, ""),
        ({"begin_epoch": 2, "ema_type": "MomentumAnnealingEMA", "gamma": 2}, {}, ""),
        ({}, FAULTY, ""),
        ({"interval": 2}, FAULTY, "1"),
    ],
)
def test_final_weights_are_mmengines_average(tmp_path, monkeypatch, settings, options, run_ahead):
    monkeypatch.setenv("RUN_AHEAD", run_ahead)
    hooks = [dict(type=name, momentum=0.2, **settings) for name in ("EMAHook", "StockEMA")]
    options = options | {"custom_hooks": [dict(type="Saboteur"), *hooks]}
    train(PLAIN, work_dir=tmp_path, cfg_options=options, amp="off")
    assert StockEMA.skipped == (3 if "model.fault" in options else 0)
    final = weights(tmp_path / "final.pth")
    for key, expected in StockEMA.average.state_dict().items():
        if expected.is_floating_point():
            torch.testing.assert_close(final[key], expected, rtol=1e-6, atol=1e-7)


def test_the_average_resumes_exactly_also_around_the_last_step(tmp_path):
    options = NORM | {"default_hooks.checkpoint.minutes": 0}
    options["custom_hooks"] = [dict(type="EMAHook", momentum=0.2, begin_iter=3, interval=2)]
    train(PLAIN, work_dir=tmp_path / "unbroken", cfg_options=options)
    train_in_pieces(PLAIN, tmp_path / "broken", options, 1, 4, 8)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def test_precise_statistics_are_those_of_the_averaged_weights(tmp_path):
    hooks = [dict(type="PreciseBNHook"), dict(type="EMAHook", momentum=0.05, priority="LOWEST")]
    options = NORM | {"custom_hooks": hooks, "model.augmentations": [], "preprocessing": []}
    train(PLAIN, work_dir=tmp_path, cfg_options=options)
    first, norm, *_ = load_task(Checkpoint.load(tmp_path / "final.pth"), "", Task).backbone.net
    dataset = build_dataset(dict(type="ProceduralShapes", train_size=30, num_points=24), [])
    points = collate([dataset[index] for index in range(30)]).coords
    torch.testing.assert_close(norm.running_mean, first(points).mean(dim=0))


def test_an_average_that_barely_leaves_the_first_step_is_warned_of(tmp_path, log):
    train(PLAIN, work_dir=tmp_path, cfg_options={"custom_hooks": [dict(type="EMAHook")]})
    assert "100% of the EMA will still be the weights of step 1" in log.text
