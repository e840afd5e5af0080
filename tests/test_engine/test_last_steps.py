"""An epoch's last, partial batch, and stopping before the schedule ends."""

from contextlib import closing

import pytest
import torch
from processes import on_ranks
from support import PLAIN, assert_same_run, assert_same_tensors, pairs, read, weights

from pcssl.apis import train
from pcssl.datasets import ProceduralRooms, ProceduralShapes, TrainingLoader
from pcssl.engine import TrainLoop
from pcssl.engine.runner.nested import flatten
from pcssl.engine.runner.train_step import Stepper
from pcssl.errors import PcsslError

pytestmark = pytest.mark.usefixtures("no_report")
# Batches of 10, 10 and 6 clouds. Plain descent shows a wrongly weighted gradient, as Adam does not.
PARTIAL = {
    "dataset.train_size": 26,
    "train_dataloader.drop_last": False,
    "optim_wrapper.optimizer.type": "SGD",
    "amp": "off",
}


@pytest.mark.parametrize(
    ("size", "drop_last", "sizes"),
    [
        (26, False, [10, 10, 6]),
        (26, True, [10, 10]),
        (20, False, [10, 10]),
        (21, False, [10, 10]),
        (6, False, [6]),
    ],
)
def test_an_epochs_batches(size, drop_last, sizes):
    dataset = ProceduralShapes(train_size=size, num_points=16)
    loader = TrainingLoader(dataset, 0, 10, drop_last=drop_last)
    batches = [batch.indices for batch in loader.batches(0)]
    assert [len(batch) for batch in batches] == sizes and len(loader) == len(sizes)
    assert len({index for batch in batches for index in batch}) == sum(sizes)
    assert [batch.indices for batch in loader.batches(0, done=1)] == batches[1:]


@pytest.mark.parametrize("persistent", [{}, {"persistent_workers": False}])
def test_workers_that_share_passes_and_read_ahead_give_the_same_batches(persistent):
    dataset = ProceduralRooms(train_size=11, num_points=200)
    settings = dict(seed=0, batch_size=7, micro_batch_size=3, drop_last=False)
    alone = TrainingLoader(dataset, **settings)
    with closing(TrainingLoader(dataset, num_workers=2, **settings, **persistent)) as shared:
        workers = []
        for position in ((0, 1), (1, 0), (2, 0), (1, 1)):
            for found, expected in zip(
                *(x.batches(*position) for x in (shared, alone)), strict=True
            ):
                (tensors, layout), (others, other_layout) = flatten(found), flatten(expected)
                assert layout == other_layout and all(map(torch.equal, tensors, others))
            workers.append(shared._running)
    assert len(set(workers)) == (4 if persistent else 2)


def test_a_partial_batchs_loss_is_its_own_mean(tmp_path, monkeypatch):
    losses, forward = [], Stepper._gradients

    def recording(stepper, *arguments):
        values, by_pass = forward(stepper, *arguments)
        losses.append(by_pass.item())
        return values, by_pass

    monkeypatch.setattr(Stepper, "_gradients", recording)
    train(PLAIN, work_dir=tmp_path, cfg_options=PARTIAL)
    assert len(losses) == 9
    curve = read(tmp_path / "main/history.json")["loss"]
    assert [loss for _, loss in curve] == pytest.approx(losses)


def test_ranks_and_passes_do_not_change_a_partial_batchs_step(tmp_path):
    train(PLAIN, work_dir=tmp_path / "one", cfg_options=PARTIAL)
    options = pairs(PARTIAL | {"train_cfg.micro_batch_size": 3})
    on_ranks(2, "train", PLAIN, "--work-dir", tmp_path / "two", *options)
    torch.testing.assert_close(*(weights(tmp_path / run / "final.pth") for run in ("one", "two")))


@pytest.mark.parametrize("steps", [3, 5])
def test_max_steps_keeps_that_steps_weights_of_the_whole_schedule(tmp_path, monkeypatch, steps):
    options = PARTIAL | {"param_scheduler": [dict(type="CosineAnnealingLR", by_epoch=False)]}
    states, run_iter = {}, TrainLoop.run_iter

    def recording(loop, *arguments):
        run_iter(loop, *arguments)
        states[loop.iter] = {k: v.clone() for k, v in loop.runner.task.state_dict().items()}

    with monkeypatch.context() as patch:
        patch.setattr(TrainLoop, "run_iter", recording)
        train(PLAIN, work_dir=tmp_path / "whole", cfg_options=options)
    train(PLAIN, work_dir=tmp_path / "cut", cfg_options=options | {"train_cfg.max_steps": steps})
    assert_same_tensors(weights(tmp_path / "cut/final.pth"), states[steps])
    assert len(read(tmp_path / "cut/main/history.json")["loss"]) == steps


def test_resuming_before_a_partial_batch_is_exact(tmp_path, monkeypatch):
    options = PARTIAL | {"train_cfg.max_steps": 7, "default_hooks.checkpoint.minutes": 0}
    train(PLAIN, work_dir=tmp_path / "unbroken", cfg_options=options)
    run_iter = TrainLoop.run_iter

    def interrupted(loop, *arguments):
        if loop.iter == 5:
            raise KeyboardInterrupt
        run_iter(loop, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainLoop, "run_iter", interrupted)
        train(PLAIN, work_dir=tmp_path / "broken", cfg_options=options)
    train(PLAIN, work_dir=tmp_path / "broken", cfg_options=options, resume=True)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("key", "value"), [("train_cfg.max_steps", 0), ("train_dataloader.drop_last", "no")]
)
def test_a_senseless_value_is_refused(tmp_path, key, value):
    with pytest.raises(PcsslError, match=key):
        train(PLAIN, work_dir=tmp_path, cfg_options={key: value})
