"""Real kills, signals, full disks and rival runs, each against a process of its own."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest
from processes import Command, wait_until
from support import PLAIN, ROOT, TINY, assert_same_run, pairs

from pcssl.apis import train
from pcssl.checkpoint import read_tensors
from pcssl.engine.runner.train_step import Stepper
from pcssl.errors import PcsslError
from pcssl.models import Encoder
from pcssl.runtime.files import atomic_write

pytestmark = pytest.mark.usefixtures("no_report")
MOMENTS = {
    "stepping": (Stepper, "step"),
    "writing": (os, "fsync"),
    "renaming": (os, "replace"),
    "evaluating": (Encoder, "embed_batch"),
}


def die_at(moment, call):
    owner, name = MOMENTS[moment]
    original, calls = getattr(owner, name), []

    def fatal(*args, **kwargs):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args, **kwargs)

    setattr(owner, name, fatal)


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain") / "run"
    Command("train", PLAIN, "--work-dir", folder).wait()
    return folder


@pytest.mark.parametrize("workers", [0, 1])
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(tiny_run, tmp_path, workers):
    options = {"train_dataloader.num_workers": workers, "default_hooks.checkpoint.minutes": 0}
    command = ["train", TINY, "--work-dir", tmp_path, "--resume", *pairs(options)]
    rng, outputs = random.Random(workers), []
    # The first three kills fall into stage I's nine steps, and the next three into stage II's.
    for moment, first, last in (
        ("writing", 1, 3),
        ("stepping", 4, 5),
        ("renaming", 2, 5),
        ("stepping", 8, 9),
        ("renaming", 2, 3),
        ("writing", 1, 2),
        ("evaluating", 1, 4),
    ):
        before = partial(die_at, moment, rng.randint(first, last))
        outputs.append(Command(*command, before=before).wait(-signal.SIGKILL))
    outputs.append(Command(*command).wait())
    assert_same_run(tmp_path, tiny_run)
    resumed = re.findall(r"(stage\d): resuming after step (\d)", "".join(outputs))
    assert {stage for stage, step in resumed if int(step) % 3} == {"stage1", "stage2"}
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    ("name", "step", "workers"), [("SIGTERM", 4, 1), ("SIGINT", 0, 1), ("SIGUSR1", 5, 0)]
)
def test_a_signal_saves_after_the_step_and_exits(plain_run, tmp_path, log, name, step, workers):
    options = pairs({"train_dataloader.num_workers": workers})
    command = Command(
        "train", PLAIN, "--work-dir", tmp_path, *options, SIGNAL_AT=f"main {step} 0 {name}"
    )
    output = command.wait(128 + getattr(signal, name))
    assert output.endswith(f"pcssl: stopped by {name}. A training continues with --resume.\n")
    handler = signal.getsignal(getattr(signal, name))
    train(PLAIN, resume=tmp_path)
    assert f"resuming after step {step + 1} of 9" in log.text
    assert_same_run(tmp_path, plain_run)
    assert signal.getsignal(getattr(signal, name)) == handler


def test_a_live_run_keeps_others_out_and_a_dead_one_does_not(plain_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hold").touch()
    first = Command(
        "train", PLAIN, *pairs({"train_dataloader.num_workers": 1}), HOLD_AT="4", HOLD="hold"
    )
    wait_until(lambda: "holding" in first.output)
    folder = tmp_path / "work_dirs/configs_plain"
    for options in (dict(work_dir=folder), dict(resume=folder), dict(resume=True)):
        with pytest.raises(PcsslError, match="Another run is writing to"):
            train(PLAIN, **options)
    first.process.kill()  # its loader's worker lives on for some seconds
    wait_until(lambda: first.process.exitcode is not None)
    train(PLAIN, resume=folder)
    assert_same_run(folder, plain_run)


def test_runs_that_start_together_get_a_folder_each(tmp_path):
    for command in [Command("train", PLAIN, cwd=tmp_path) for _ in range(3)]:
        command.wait()
    assert len(list(tmp_path.glob("work_dirs/*/final.pth"))) == 3


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("die", r"A worker died: .*lower train_dataloader\.num_workers"),
        ("refuse", r"error: chair\.ply is cut off\. Copy it again\.$"),
    ],
)
def test_a_failing_worker_ends_the_run_clearly(plain_run, tmp_path, fault, message):
    options = pairs({"train_dataloader.num_workers": 2})
    state = tmp_path / "main/resume.pth"
    variables = {"WORKER_FAULT": fault, "FAULT_AFTER": str(state)}
    command = Command("train", PLAIN, "--work-dir", tmp_path, *options, **variables)
    assert re.search(message, command.refusal())
    assert read_tensors(state)["iter"] in (3, 6)  # the workers read ahead
    train(PLAIN, resume=tmp_path)
    assert_same_run(tmp_path, plain_run)


def test_a_full_disk_ends_the_run_clearly_with_its_last_state_intact(plain_run, tmp_path):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*own_mounts, "true"]).returncode:
        pytest.skip("needs a mount namespace, for a small disk")
    script = """
        mkdir disk && mount -t tmpfs -o size=1m none disk && touch hold || exit 99
        HOLD_AT=4 HOLD=hold "$@" --work-dir disk/run > output 2>&1 &
        until grep -qs holding output || ! kill -0 $!; do sleep 0.1; done
        cat /dev/zero > disk/filler; rm hold
        wait $!; code=$?
        cp -r disk/run run; exit $code
    """
    command = [
        *own_mounts,
        "bash",
        "-c",
        script,
        "-",
        sys.executable,
        "-m",
        "pcssl",
        "train",
        PLAIN,
    ]
    env = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests/helpers'}"}
    code = subprocess.run(command, cwd=tmp_path, env=env, timeout=300).returncode
    if code == 99:
        pytest.skip("may not mount a small disk")
    output = (tmp_path / "output").read_text()
    assert code == 1 and "Traceback" not in output, output
    assert re.search(r"disk is full, so .*resume\.pth cannot be written", output.splitlines()[-1])
    train(PLAIN, resume=tmp_path / "run")
    assert_same_run(tmp_path / "run", plain_run)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "state").write_bytes(b"old")
    with pytest.raises(OSError), atomic_write(tmp_path / "state", keep_as=tmp_path / "b") as stream:
        stream.write(b"half")
        raise OSError
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"state": b"old"}
