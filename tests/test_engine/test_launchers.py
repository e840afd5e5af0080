"""The scripts in tools/, on torchrun and on Slurm."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from processes import free_port, on_ranks, wait_until
from support import PLAIN, ROOT, TINY, assert_same_run, pairs, read
from torch.distributed import HashStore

from pcssl.errors import PcsslError
from pcssl.runtime.launching import _agree_on_attempt, process_group, slurm_variables

OPTIONS = pairs({"model.type": "Adversarial", "model.backbone.norm": True})
PARTITION = os.environ.get("PCSSL_TEST_PARTITION")
real_slurm = pytest.mark.skipif(not PARTITION, reason="set PCSSL_TEST_PARTITION to use Slurm")


def environment(**own):
    usual = dict(PYTHON=sys.executable, PYTHONPATH=ROOT / "tests/helpers", GLOO_SOCKET_IFNAME="lo")
    usual |= dict(CUDA_VISIBLE_DEVICES="", DEVICE="cpu", GPUS=2, CPUS_PER_TASK=1)
    return os.environ | {name: str(value) for name, value in (usual | own).items()}


def start(script, *args, cwd, log="output", **env):
    with (cwd / log).open("a") as output:
        command = [ROOT / "tools" / script, *map(str, args)]
        return subprocess.Popen(
            command, cwd=cwd, env=environment(**env), stdout=output, stderr=output
        )


def finish(process, log):
    try:
        assert process.wait(300) == 0, log.read_text()
    finally:
        process.terminate()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks") / "run"
    on_ranks(2, "train", PLAIN, "--work-dir", folder, *OPTIONS)
    return folder


def test_two_nodes_restart_after_a_kill_and_end_as_an_unbroken_job(unbroken, tmp_path):
    job = dict(NNODES=2, PORT=free_port(), SIGNAL_AT="main 7 1 SIGKILL", ONCE="killed")
    nodes = [
        start("dist_train.sh", PLAIN, 1, *OPTIONS, cwd=tmp_path, NODE_RANK=node, **job)
        for node in (0, 1)
    ]
    for node in nodes:
        finish(node, tmp_path / "output")
    assert "resuming after step 6 of 9" in (tmp_path / "output").read_text()
    (folder,) = (tmp_path / "work_dirs").iterdir()
    assert_same_run(folder, unbroken)


def test_dist_test_scores_as_one_process_does(tiny_run, tmp_path):
    arguments = [TINY, tiny_run / "final.pth", 2, "--work-dir", "my scores"]
    finish(start("dist_test.sh", *arguments, cwd=tmp_path, PORT=free_port()), tmp_path / "output")
    assert read(tmp_path / "my scores/metrics.json") == read(tiny_run / "metrics.json")


def test_each_attempt_gets_a_name_of_its_own_whatever_the_store_holds():
    store, names = HashStore(), []
    for _ in range(3):
        with ThreadPoolExecutor(4) as pool:
            agree = [
                pool.submit(_agree_on_attempt, store, rank, 4, timedelta(seconds=60))
                for rank in range(4)
            ]
        names.append({each.result() for each in agree})
    assert [len(each) for each in names] == [1, 1, 1] and len(set.union(*names)) == 3
    with pytest.raises(PcsslError, match="Rank 1 has not joined"):
        _agree_on_attempt(store, 0, 4, timedelta(seconds=0.1))


@pytest.mark.parametrize("launcher", ["pytorch", "slurm"])
def test_a_launcher_without_ranks_is_refused(launcher, monkeypatch):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    with pytest.raises(PcsslError, match="needs ranks"), process_group(launcher):
        pass


def stand_in(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def test_slurms_variables_become_torchruns(tmp_path, monkeypatch):
    answer = "[ \"$*\" = 'show hostnames n[07-08]' ] && printf 'n07\\nn08\\n'"
    monkeypatch.setenv("PATH", stand_in(tmp_path, "scontrol", answer))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 8)
    step = dict(STEP_NODELIST="n[07-08]", STEP_NUM_TASKS="16", PROCID="11", LOCALID="3")
    for name, value in (step | dict(JOB_ID="123456", STEP_ID="2")).items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert slurm_variables() == dict(
        RANK="11", WORLD_SIZE="16", LOCAL_RANK="3", MASTER_ADDR="n07", MASTER_PORT="24562"
    )


def test_the_slurm_script_asks_for_openmmlabs_layout(tmp_path):
    path = stand_in(tmp_path, "srun", "printf '%s\\n' \"$@\"")
    env = dict(PATH=path, DEVICE="cuda", GPUS=16, CPUS_PER_TASK=5, SRUN_ARGS="-t 60")
    arguments = ["gpu", "a job", "my config.py", "out", "--amp"]
    finish(start("slurm_train.sh", *arguments, cwd=tmp_path, **env), tmp_path / "output")
    assert (tmp_path / "output").read_text().splitlines() == [
        *("--partition=gpu", "--job-name=a job", "--gres=gpu:8", "--ntasks=16"),
        *("--ntasks-per-node=8", "--cpus-per-task=5", "--kill-on-bad-exit=1"),
        *("--signal=USR1@120", "-t", "60", sys.executable, "-u", str(ROOT / "tools/train.py")),
        *("my config.py", "--work-dir", "out", "--amp", "--launcher", "slurm"),
    ]


@real_slurm
def test_slurm_stops_on_its_warning_resumes_and_scores(unbroken, tiny_run, tmp_path):
    log, hold = tmp_path / "output", tmp_path / "hold"
    arguments = [PARTITION, "pcssl-warned", PLAIN, "run", "--resume", *OPTIONS]
    hold.touch()
    job = start("slurm_train.sh", *arguments, cwd=tmp_path, HOLD_AT=4, HOLD=hold)
    wait_until(lambda: log.read_text().count("holding") == 2)
    number = read(tmp_path / "run/run.json")["job"]["names"][0].split()[1]
    subprocess.run(["scancel", "--signal=USR1", f"{number}.0"], check=True)
    hold.unlink()
    assert job.wait(120) == 128 + signal.SIGUSR1
    finish(start("slurm_train.sh", *arguments, cwd=tmp_path), log)
    assert "resuming after step 5 of 9" in log.read_text()
    assert_same_run(tmp_path / "run", unbroken)

    arguments = [PARTITION, "pcssl-test", TINY, tiny_run / "final.pth", "--work-dir", "scores"]
    finish(start("slurm_test.sh", *arguments, cwd=tmp_path), log)
    assert read(tmp_path / "scores/metrics.json") == read(tiny_run / "metrics.json")


@real_slurm
def test_a_requeued_batch_job_goes_on_by_itself(unbroken, tmp_path):
    log, hold = tmp_path / "output", tmp_path / "hold"
    log.touch()
    hold.touch()
    (tmp_path / "job.sh").write_text('#!/bin/sh\n"$@"\n')
    submit = ["sbatch", "--parsable", "-p", PARTITION, "-n2", "--requeue", "--open-mode=append"]
    submit += ["-o", log, "job.sh", ROOT / "tools/slurm_train.sh", PARTITION, "pcssl", PLAIN, "run"]
    env = environment(HOLD_AT=4, HOLD=hold)
    number = subprocess.check_output([*submit, *OPTIONS], cwd=tmp_path, env=env, text=True).strip()
    wait_until(lambda: log.read_text().count("holding") == 2)
    subprocess.run(["scontrol", "requeue", number], check=True)
    wait_until(lambda: "REQUEUE" in log.read_text())
    hold.unlink()
    wait_until(lambda: "Wrote final.pth" in log.read_text(), 400)
    assert "resuming after step" in log.read_text()
    assert_same_run(tmp_path / "run", unbroken)
