"""Joining the ranks that torchrun or Slurm started, and knowing a job when it starts again."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from uuid import uuid4

import torch
from torch import distributed

from pcssl.errors import PcsslError, require_choice

from .collectives import cooperating, world_size

LAUNCHERS = ("none", "pytorch", "slurm")
# For waiting while another rank fits a probe or fills a cache. A rank that dies ends it at once.
_LONG_TIMEOUT = timedelta(hours=24)


@dataclass(frozen=True)
class Job:
    """The identity of a launched job.

    Args:
        names: Its ids in torchrun and Slurm.
        restarted: Those of the names under which it may have run before.
    """

    names: tuple[str, ...] = ()
    restarted: tuple[str, ...] = ()


@contextmanager
def process_group(launcher: str) -> Iterator[Job]:
    """Join the other ranks, if there are any: over NCCL with GPUs, else over gloo."""
    require_choice("launcher", launcher, LAUNCHERS)
    if launcher == "slurm" and "TORCHELASTIC_RUN_ID" not in os.environ:
        os.environ.update(slurm_variables())
    started = "TORCHELASTIC_RUN_ID" in os.environ or (
        "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    )
    if world_size() > 1 or not (started or launcher != "none" or distributed.is_initialized()):
        yield _job()
        return
    ours = not distributed.is_initialized()
    job = _job(*_join()) if ours else _job()
    object_group = distributed.new_group(backend="gloo", timeout=_LONG_TIMEOUT)
    # NCCL would wait for the ranks that have not failed.
    closable = distributed.get_backend() == "gloo"
    try:
        with cooperating(object_group):
            yield job
        closable = True
    finally:
        if closable:
            distributed.destroy_process_group(None if ours else object_group)


def slurm_variables() -> dict[str, str]:
    """torchrun's variables, for a task that srun started."""
    env = os.environ
    if "SLURM_STEP_NODELIST" not in env:
        raise PcsslError(
            "--launcher slurm needs ranks. Start it with tools/slurm_train.sh or srun."
        )
    hosts = ["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]]
    # Jobs and steps that share a node must not share a port.
    port = 20000 + (int(env["SLURM_JOB_ID"]) * 10 + int(env["SLURM_STEP_ID"])) % 10000
    return {
        "RANK": env["SLURM_PROCID"],
        "WORLD_SIZE": env["SLURM_STEP_NUM_TASKS"],
        # With --gpus-per-task, a task sees its own GPU alone.
        "LOCAL_RANK": env["SLURM_LOCALID"] if torch.cuda.device_count() > 1 else "0",
        "MASTER_ADDR": env.get("MASTER_ADDR")
        or subprocess.check_output(hosts, text=True).split()[0],
        "MASTER_PORT": env.get("MASTER_PORT") or str(port),
    }


def _join() -> tuple[str, bool]:
    """Start the default group. Returns torchrun's name for the job, and whether it ran before."""
    if "RANK" not in os.environ:
        raise PcsslError("--launcher pytorch needs ranks. Start it with tools/dist_train.sh.")
    if torch.cuda.is_available():
        local, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        if local >= count:
            raise PcsslError(f"This node has more ranks than its {count} GPUs. Start fewer.")
        torch.cuda.set_device(local)
    timeout = timedelta(seconds=float(os.environ.get("PCSSL_TIMEOUT", 1800)))
    store, rank, size = next(distributed.rendezvous("env://", timeout=timeout))
    attempt = _agree_on_attempt(store, rank, size, timeout)
    distributed.init_process_group(
        "nccl" if torch.cuda.is_available() else "gloo",
        store=distributed.PrefixStore(attempt, store),
        rank=rank,
        world_size=size,
        timeout=timeout,
    )
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return "", False
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "False":  # which each attempt starts anew
        restarts = os.environ["TORCHELASTIC_RESTART_COUNT"]
        return os.environ["TORCHELASTIC_RUN_ID"], restarts != "0"
    first = store.compare_set("pcssl/first attempt", "", attempt).decode()
    return first, first != attempt


def _agree_on_attempt(store: distributed.Store, rank: int, size: int, timeout: timedelta) -> str:
    """A new name that all living ranks share.

    torchrun keeps its store over a restart, with the dead ranks' addresses in it. Its count of
    restarts cannot set them aside, since each node keeps its own.
    """
    name = uuid4().hex
    if rank:
        store.set(f"pcssl/asking/{rank}", name)
        attempt = store.get(f"pcssl/answer/{name}").decode()
        store.set(f"{attempt}/joined/{rank}", "")
        return attempt
    deadline, absent = time.monotonic() + timeout.total_seconds(), list(range(1, size))
    while absent := [peer for peer in absent if not store.check([f"{name}/joined/{peer}"])]:
        if time.monotonic() > deadline:
            raise PcsslError(f"Rank {absent[0]} has not joined in {timeout}. Check its node's log.")
        for key in (f"pcssl/asking/{peer}" for peer in absent):
            if store.check([key]):
                store.set(f"pcssl/answer/{store.get(key).decode()}", name)
        time.sleep(0.05)
    return name


def _job(torchrun: str = "", ran_before: bool = False) -> Job:
    names = {f"torchrun {torchrun}": ran_before} if torchrun else {}
    if slurm := os.environ.get("SLURM_JOB_ID"):
        names[f"slurm {slurm}"] = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    return Job(tuple(names), tuple(name for name, again in names.items() if again))
