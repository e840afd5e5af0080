"""Commands in processes of their own, forked from one that has done the slow imports."""

import gc
import multiprocessing
import os
import socket
import sys
import time
from pathlib import Path
from tempfile import mkstemp

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "pcssl.apis.runs.train",
        "pcssl.apis.runs.test",
        "pcssl.apis.inference.predict",
        "pcssl.ops.kernels.numba_kd_tree",
        "pcssl.projects.pointsd",
        "diffusers.models.unets.unet_2d_condition",
        "sklearn.svm",
        "timm.models.vision_transformer",
        "torch.utils.tensorboard",
    ]
)


def _run(args, cwd, env, log, before, report):
    gc.freeze()  # or a collection would copy every page of the parent
    import task_parts  # noqa: F401

    import pcssl.engine.experiment.run
    from pcssl.cli import main

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    multiprocessing.set_start_method("fork", force=True)
    if not report:
        pcssl.engine.experiment.run.report_run = lambda *args: None
    if before is not None:
        before()
    sys.exit(main(args))


class Command:
    """`pcssl ARGS`, started at once. `before` runs first in its process, and must be picklable."""

    def __init__(self, *args, cwd=".", before=None, report=False, **env):
        handle, self.log = mkstemp(dir=os.environ["PCSSL_CACHE"])
        os.close(handle)
        given = (list(map(str, args)), os.path.abspath(cwd), os.environ | env, self.log)
        self.process = _CONTEXT.Process(target=_run, args=(*given, before, report))
        self.process.start()

    @property
    def output(self):
        return Path(self.log).read_text()

    def wait(self, code=0):
        """Its output, once it has ended with that code."""
        self.process.join(300)
        hangs = self.process.is_alive()
        self.process.kill()
        assert not hangs and self.process.exitcode == code, self.output
        return self.output

    def refusal(self):
        output = self.wait(1)
        assert "Traceback" not in output, output
        return next(line for line in output.splitlines() if line.startswith("pcssl: error:"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def start_ranks(count, *args, each=None, **options):
    """`each(rank)` gives a rank's own options; under `args`, further arguments."""
    group = dict(WORLD_SIZE=str(count), MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())
    group |= dict(GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
    commands = []
    for rank in range(count):
        own = options | (each(rank) if each else {})
        commands.append(Command(*args, *own.pop("args", ()), RANK=str(rank), **group, **own))
    return commands


def on_ranks(count, *args, code=0, **options):
    """Rank 0's output, once all have ended."""
    outputs = [command.wait(code) for command in start_ranks(count, *args, **options)]
    return outputs[0]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
