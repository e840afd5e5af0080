"""On a GPU, a step only queues work: nothing waits, and the device skips what is not finite."""

import pytest
import torch
from mock_gpu import META, no_waiting, stand_in
from processes import on_ranks
from step_recipes import recipe
from support import EVERY_BACKBONE, PLAIN, SMALL_BACKBONES, TINY, assert_same_run, pairs, read

from pcssl.apis import train
from pcssl.engine import EMAHook, TrainLoop
from pcssl.engine.config.tree import default_config, merge
from pcssl.engine.optim.builder import build_optimizers
from pcssl.engine.runner.cuda_graphs import Graph
from pcssl.engine.runner.snapshots import Snapshot
from pcssl.engine.runner.train_step import Stepper, StepSeed
from pcssl.models.tasks import Task

pytestmark = pytest.mark.usefixtures("no_report")
BAD = [7]


RECIPES = ["pointsd", "fixed_targets", "stable_diffusion", "point_mae", "crosspoint", "clip_style"]
RECIPES += ["patch_targets", "parts", "two_optimisers", "accumulation", "wolfmix", *EVERY_BACKBONE]
RECIPES += ["point_jepa", "point_femae", "joint_mae"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the next test uses the GPU itself")
@pytest.mark.parametrize("name", RECIPES)
def test_no_step_waits_for_a_mock_gpu(name, tmp_path, monkeypatch):
    loops, original = [], TrainLoop.run
    monkeypatch.setattr(TrainLoop, "run", lambda loop: loops.append(loop) or original(loop))
    config, options = recipe(name, tmp_path / "teacher")
    train(config, work_dir=tmp_path / "run", cfg_options=options | {"evaluation": None}, amp="off")
    stand_in(monkeypatch)
    assert loops
    for loop in loops:
        task, loader = loop.runner.task.to(META).train(), loop.dataloader
        if isinstance(getattr(task, "targets", None), torch.Tensor):
            task.targets = task.targets.to(META)
        optimizers = build_optimizers(task, loop.runner.stage.config, 8, quietly=True)
        stepper, batch = Stepper(task, optimizers, loader.split), next(loader.batches(0))
        assert stepper.runs_ahead
        ema = EMAHook(ema_type="MomentumAnnealingEMA")
        ema.before_train(loop.runner)
        with no_waiting():
            for step in range(4):  # of which some mix their clouds
                ema.after_update(loop.runner, stepper.step(batch, StepSeed(0, 0, step)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", RECIPES)
def test_on_a_gpu_no_step_waits(name, tmp_path, monkeypatch):
    original, watched = TrainLoop.run_iter, []

    def run_iter(loop, *step):
        if loop.epoch:  # by when the kernels have checked themselves
            watched.append(step)
            torch.cuda.set_sync_debug_mode("error")
        try:
            original(loop, *step)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def capture(*arguments):  # which waits, once
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("default")
        graph = Graph(*arguments)
        torch.cuda.set_sync_debug_mode(mode)
        return graph

    monkeypatch.setattr(TrainLoop, "run_iter", run_iter)
    monkeypatch.setattr("pcssl.engine.runner.cuda_graphs.Graph", capture)
    config, options = recipe(name, tmp_path / "teacher")
    options = (
        options | {"evaluation": None} | ({} if config == TINY else {"train_cfg.max_epochs": 2})
    )
    train(
        config, work_dir=tmp_path / "run", cfg_options=options | {"cuda_graphs": True}, amp="bf16"
    )
    assert watched


@pytest.mark.parametrize(
    "wait",
    [
        lambda values: values.sum().item(),
        lambda values: values[values > 0],
        lambda values: values[[0, 1]],
        lambda values: values[torch.tensor([0, 1])],
        lambda values: values.new_tensor([1.0]),
        lambda values: torch.ones(2).to(values.device),
        lambda values: values.inverse(),
    ],
)
def test_the_mock_notices_waiting(wait):
    with pytest.raises((AssertionError, RuntimeError)), no_waiting():
        wait(torch.ones(2, 2, device=META))


@pytest.mark.parametrize(
    ("fault", "optimizer"),
    [
        ("loss", dict(type="AdamW")),
        ("statistic", dict(type="SGD", momentum=0.9, nesterov=True, weight_decay=0.1)),
        ("gradient", dict(type="MuonAdamW", sides=(3, 12))),
    ],
)
def test_running_ahead_skips_the_same_steps_to_the_same_end(
    fault, optimizer, tmp_path, monkeypatch, log
):
    # That sample spoils the very first step, and one of each later epoch.
    options = {"model.type": "Faulty", "model.fault": fault, "model.bad": BAD}
    options |= {"model.backbone.norm": True, "optim_wrapper.clip_grad": dict(max_norm=0.1)}
    options |= {f"optim_wrapper.optimizer.{key}": value for key, value in optimizer.items()}
    warnings = []
    for ahead in (False, True):
        monkeypatch.setattr(
            "pcssl.engine.runner.train_step.runs_ahead", lambda device, ahead=ahead: ahead
        )
        train(PLAIN, work_dir=tmp_path / str(ahead), cfg_options=options, amp="off")
        warnings.append([line for line in log.messages if "is skipped" in line])
        log.clear()
    assert_same_run(tmp_path / "False", tmp_path / "True")
    assert warnings[0] == warnings[1]
    assert read(tmp_path / "True/main/history.json")["skipped"][0] == [1, 1]


@pytest.mark.parametrize("keep", [False, True, None])
def test_a_shared_buffer_stays_shared(keep):
    first, second = torch.nn.BatchNorm1d(1), torch.nn.BatchNorm1d(1)
    shared = second.running_mean = first.running_mean
    before = Snapshot([(first, "running_mean")])
    shared += 1
    before.restore() if keep is None else before.restore_unless(torch.tensor(keep))
    assert first.running_mean is second.running_mean and shared == bool(keep)


def test_fused_sgd_takes_a_weight_that_is_unfrozen_later():
    task = Task(SMALL_BACKBONES["pointnet"])
    late = next(task.parameters()).requires_grad_(False)
    wrapper = dict(optimizer=dict(type="SGD", lr=1, momentum=0.9))
    (optimizer,) = build_optimizers(
        task, merge(default_config(), {"optim_wrapper": wrapper}), 1
    ).values()
    start = late.requires_grad_().detach().clone()
    sum(weight.sum() for weight in task.parameters()).backward()
    optimizer.step()
    assert optimizer.param_groups[0]["fused"] and late.equal(start - 1)


def test_ranks_that_run_ahead_resume_to_the_end_of_those_that_wait(tmp_path):
    options = pairs({"model.type": "Faulty", "model.fault": "loss", "model.bad": BAD})
    on_ranks(2, "train", PLAIN, "--work-dir", tmp_path / "waiting", *options)
    command = ["train", PLAIN, "--work-dir", tmp_path / "ahead", "--resume", *options]
    on_ranks(2, *command, RUN_AHEAD="1", SIGNAL_AT="main 3 1 SIGTERM", code=143)
    assert "resuming after step 4" in on_ranks(2, *command, RUN_AHEAD="1")
    assert_same_run(tmp_path / "ahead", tmp_path / "waiting")
