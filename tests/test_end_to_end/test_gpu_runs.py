"""Whole runs on a GPU: exact resumption, the CPU's results, and DDP."""

import signal

import numpy as np
import pytest
import torch
from processes import free_port
from step_recipes import recipe
from support import TINY, assert_same_run, pairs, python, read, weights
from torch.nn.parallel import DistributedDataParallel

from pcssl.apis import train

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("no_report"),
]
RUNS = {
    "pointsd": (TINY, {}),
    "dgcnn": (TINY.with_stem("dgcnn"), {}),
    "rooms": (TINY.with_stem("rooms"), {}),
    "3detr": (TINY.with_stem("detect"), {"train_cfg.max_epochs": 4}),
}
KILLED_AT_THE_THIRD_STEP = """
import os, signal, sys
from pcssl.cli import main
from pcssl.engine import TrainLoop

original = TrainLoop.run_iter
TrainLoop.run_iter = lambda loop, *step: (
    os.kill(os.getpid(), signal.SIGKILL) if loop.iter == 2 else original(loop, *step)
)
main(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def usual_algorithms():
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("name", RUNS)
def test_on_a_gpu_a_killed_deterministic_run_ends_bit_for_bit(name, tmp_path, log):
    config, options = RUNS[name]
    options = options | {"randomness.deterministic": True, "default_hooks.checkpoint.minutes": 0}
    train(config, work_dir=tmp_path / "unbroken", cfg_options=options)
    command = ["train", config, "--work-dir", tmp_path / "killed", *pairs(options)]
    killed = python("-c", KILLED_AT_THE_THIRD_STEP, *command)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    train(config, work_dir=tmp_path / "killed", cfg_options=options, resume=True)
    assert "resuming after step 2" in log.text
    assert_same_run(tmp_path / "killed", tmp_path / "unbroken")


@pytest.mark.parametrize("name", ["dgcnn", "rooms"])
def test_on_a_gpu_a_model_scores_as_on_the_cpu(name, tmp_path):
    config, options = RUNS[name]
    train(config, work_dir=tmp_path / "gpu", cfg_options=options)
    command = ["test", config, tmp_path / "gpu/final.pth", "--work-dir", tmp_path / "cpu"]
    scored = python("-m", "pcssl", *command, CUDA_VISIBLE_DEVICES="")
    assert scored.returncode == 0, scored.stderr
    on_cpu, on_gpu = (read(tmp_path / run / "metrics.json") for run in ("cpu", "gpu"))
    keys = sorted(on_cpu.keys() & on_gpu.keys())
    assert keys
    np.testing.assert_allclose(*([run[k] for k in keys] for run in (on_cpu, on_gpu)), atol=0.1)


def test_on_a_gpu_graphs_work_within_ddp_over_nccl(tmp_path, monkeypatch):
    config, options = recipe("point_mae", tmp_path)
    options = options | {"evaluation": None, "train_cfg.max_epochs": 3, "cuda_graphs": True}
    options |= {"optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=1e-2)}
    train(config, work_dir=tmp_path / "alone", cfg_options=options, amp="off")

    def wrapped(task, config):
        address = f"tcp://127.0.0.1:{free_port()}"
        torch.distributed.init_process_group("nccl", address, rank=0, world_size=1)
        return DistributedDataParallel(task.cuda())

    monkeypatch.setattr("pcssl.engine.runner.runner.distribute", wrapped)
    try:
        train(config, work_dir=tmp_path / "ddp", cfg_options=options, amp="off")
    finally:
        torch.distributed.destroy_process_group()
    results = (weights(tmp_path / run / "final.pth") for run in ("ddp", "alone"))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
