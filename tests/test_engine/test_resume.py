"""Stopping within the process, and what resuming accepts."""

import random
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support import CLASSIFY, FINETUNE, PLAIN, TINY, assert_same_run, read, weights
from teachers import save_transformers_model

from pcssl.apis import train
from pcssl.checkpoint import Checkpoint
from pcssl.engine import TrainLoop
from pcssl.errors import PcsslError

pytestmark = pytest.mark.usefixtures("no_report")
EACH_STEP = {"default_hooks.checkpoint.minutes": 0}


@pytest.fixture
def stop(monkeypatch):
    """Train, and break off without saving just before that step."""
    original = TrainLoop.run_iter

    def run(stage, step, config=TINY, **options):
        def interrupted(loop, *args):
            if (loop.runner.stage.name, loop.iter) == (stage, step):
                raise KeyboardInterrupt
            original(loop, *args)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(TrainLoop, "run_iter", interrupted)
            train(config, **options)

    return run


@pytest.mark.parametrize(
    ("stage", "step", "options", "saved"),
    [("stage1", 1, {}, 0), ("stage1", 4, {}, 3), ("stage2", 0, {}, 0), ("stage2", 7, EACH_STEP, 7)],
)
def test_a_stopped_run_resumes_to_the_same_weights(
    tiny_run, tmp_path, stop, log, stage, step, options, saved
):
    stop(stage, step, work_dir=tmp_path, cfg_options=options)
    log.clear()
    train(TINY, work_dir=tmp_path, resume=True, cfg_options={"train_dataloader.num_workers": 1})
    assert_same_run(tmp_path, tiny_run)
    assert ("stage1: finished already" in log.text) == (stage == "stage2")
    assert (f"{stage}: resuming after step {saved} of 9" in log.text) == bool(saved)
    assert not list(tmp_path.rglob("resume*"))


@pytest.mark.parametrize("amp", ["bf16", "fp16"])
def test_resuming_is_exact_with_adamw_mixed_precision_and_fixed_targets(tmp_path, stop, amp):
    options = EACH_STEP | {
        "optim_wrapper.optimizer": dict(type="AdamW", lr=1e-3, fused=True),
        "model.mirror": False,
        "model.mixing": None,
        "stages.stage2.model.fixed_targets": True,
    }
    train(TINY, work_dir=tmp_path / "unbroken", cfg_options=options, amp=amp)
    broken = dict(work_dir=tmp_path / "broken", cfg_options=options, amp=amp, resume=True)
    stop("stage1", 4, **broken)
    stop("stage2", 5, **broken)
    train(TINY, **broken)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


@pytest.mark.parametrize("amp", ["off", "fp16"])
def test_two_optimisers_a_momentum_encoder_and_a_queue_resume_after_any_step(tmp_path, stop, amp):
    options = EACH_STEP | {
        "model.type": "Adversarial",
        "model.backbone.norm": True,
        "optimizers.critic.optimizer.lr": 0.1,
        "train_cfg.micro_batch_size": 4,
        "param_scheduler.0": dict(type="OneCycleLR", eta_max=0.1, total_steps=9, by_epoch=False),
    }
    train(PLAIN, work_dir=tmp_path / "unbroken", cfg_options=options, amp=amp)
    broken = dict(work_dir=tmp_path / "broken", cfg_options=options, amp=amp, resume=True)
    for step in (1, 2, 3, 5, 8):
        stop("main", step, PLAIN, **broken)
    train(PLAIN, **broken)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    assert not (weights(tmp_path / "broken/final.pth")["queue"] == 0.5).all()


def test_resuming_refuses_another_config_but_not_what_only_saves_memory(tmp_path, stop):
    stop("main", 4, PLAIN, work_dir=tmp_path)
    for key, value, message in (
        ("train_dataloader.batch_size", 4, r"train_dataloader\.batch_size=10, not 4"),
        ("dataset.train_size", 40, r"dataset\.train_size=30, not 40"),
        ("model.backbone.norm", True, r"model\.backbone\.norm=None, not True"),
    ):
        with pytest.raises(PcsslError, match=message):
            train(PLAIN, work_dir=tmp_path, resume=True, cfg_options={key: value})
    lighter = {"train_cfg.micro_batch_size": 2, "activation_checkpointing": ["backbone.net"]}
    train(tmp_path / "config.py", resume=tmp_path, cfg_options=lighter)
    assert read(tmp_path / "main/history.json")["loss"][-1][0] == 9


def test_a_runs_own_config_resumes_it_though_overrides_left_variables_unread(tmp_path, stop):
    stop("scratch", 4, CLASSIFY, work_dir=tmp_path, cfg_options={"evaluation": None})
    assert train(tmp_path / "config.py", resume=tmp_path) == {}
    assert (tmp_path / "final.pth").exists()


def test_resuming_names_changed_data_and_follows_data_that_has_moved(tmp_path, stop):
    points, labels = np.random.default_rng(0).normal(size=(16, 48, 6)), np.arange(16) % 2
    ids = np.array([f"scan{row}" for row in range(16)])

    def options(name, split="train", rows=slice(None), **changed):
        (tmp_path / name).mkdir(exist_ok=True)
        usual = dict(points=points, labels=labels, ids=ids)
        for each in ("train", "test"):
            own = {key: value[rows] for key, value in (usual | changed).items()}
            np.savez(tmp_path / name / f"{each}.npz", **(own if each == split else usual))
        dataset = dict(type="ArrayDataset", root=str(tmp_path / name))
        return dict(work_dir=tmp_path / "run", cfg_options={"dataset": dataset}, resume=True)

    stop("scratch", 3, CLASSIFY, **options("data"))
    nudged = points.copy()
    nudged[5, 7, 4] += 1e-3
    for change, message in (
        (dict(points=nudged), r"training data of scratch .* 1 with other contents \(scan5\)"),
        (dict(labels=labels | (ids == "scan2")), r"1 relabelled \(scan2\)"),
        (dict(rows=slice(14)), r"2 gone \(scan14, scan15\)"),
        (dict(rows=slice(None, None, -1)), "in another order"),
        (dict(split="test", points=nudged), r"scored data of scratch .*scan5"),
    ):
        with pytest.raises(PcsslError, match=message):
            train(CLASSIFY, **options("data", **change))
    assert "accuracy" in train(CLASSIFY, **options("moved"))


def test_resuming_refuses_other_pretrained_or_teachers_weights(tiny_run, tmp_path, stop):
    start = shutil.copy(tiny_run / "final.pth", tmp_path / "start.pth")
    stop("main", 4, FINETUNE, work_dir=tmp_path / "tuning", pretrained=start)
    shutil.copy(tiny_run / "stage1/final.pth", start)
    with pytest.raises(PcsslError, match="--pretrained checkpoint has other weights"):
        train(FINETUNE, resume=tmp_path / "tuning", pretrained=start)

    teacher = dict(_delete_=True, type="TransformersModel", name=str(tmp_path / "teacher"))
    options = {"stages.stage1": None, "stages.stage2.model.teacher": teacher}
    save_transformers_model(tmp_path / "teacher", "dinov2", seed=0)
    stop("stage2", 4, work_dir=tmp_path / "taught", cfg_options=options)
    save_transformers_model(tmp_path / "teacher", "dinov2", seed=1)
    with pytest.raises(PcsslError, match=r"model\.teacher has other weights"):
        train(TINY, resume=tmp_path / "taught", cfg_options=options)


def test_resuming_refuses_other_renders_and_another_earlier_stage(tmp_path, stop):
    def render(name, side):
        path = tmp_path / "renders" / name / f"{name}_r_036.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (side, side)).save(path)

    ids = [f"s{row}" for row in range(16)]
    np.savez(tmp_path / "train.npz", points=np.random.default_rng(0).random((16, 64, 3)), ids=ids)
    for name in ids:
        render(name, 8)
    options = {"dataset": dict(type="ArrayDataset", root=str(tmp_path))}
    options |= {
        "model.pictures.folder": str(tmp_path / "renders"),
        "model.pictures.views": [(35, 25)],
    }
    stop("stage1", 3, work_dir=tmp_path / "run", cfg_options=options)
    render("s5", 64)
    with pytest.raises(PcsslError, match=r"model\.pictures has other weights or files"):
        train(TINY, resume=tmp_path / "run", cfg_options=options)

    def after(name):
        return {"stages": dict(a={}, b={}, c=dict(pretrained=f"${{stages.{name}}}"))}

    stop("a", 1, PLAIN, work_dir=tmp_path / "staged", cfg_options=after("a"))
    with pytest.raises(PcsslError, match=r"started with stages\.c\.pretrained"):
        train(PLAIN, resume=tmp_path / "staged", cfg_options=after("b"))


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 0x10
    path.write_bytes(data)


def flip_a_weight(path):
    flip(path, path.read_bytes().index(next(iter(weights(path).values())).numpy().tobytes()))


def truncate(path):
    path.write_bytes(path.read_bytes()[:1000])


@pytest.mark.parametrize("damage", [truncate, flip_a_weight, lambda path: path.write_bytes(b"")])
def test_a_damaged_state_gives_way_to_the_one_before(tmp_path, stop, log, damage):
    train(PLAIN, work_dir=tmp_path / "unbroken")
    run = dict(work_dir=tmp_path / "run", resume=True)
    stop("main", 7, PLAIN, **run)
    for _ in range(2):  # the second time, the damaged file must not have become the fallback
        damage(tmp_path / "run/main/resume.pth")
        log.clear()
        stop("main", 7, PLAIN, **run)
        assert "resume.pth is damaged. Going on from resume.previous.pth" in log.text
        assert "resuming after step 3 of 9" in log.text
    train(PLAIN, **run)
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


def test_with_both_states_damaged_nothing_starts_again_unasked(tmp_path, stop):
    stop("main", 7, PLAIN, work_dir=tmp_path)
    for path in tmp_path.glob("main/resume*"):
        truncate(path)
    with pytest.raises(PcsslError, match=r"resume\.pth and .*previous\.pth are damaged"):
        train(PLAIN, resume=tmp_path)


def test_a_damaged_stage_result_is_made_again_from_its_last_state(tiny_run, tmp_path, stop, log):
    stop("stage2", 4, work_dir=tmp_path)
    flip_a_weight(tmp_path / "stage1/final.pth")
    train(TINY, resume=tmp_path)
    assert "final.pth is damaged" in log.text and "stage1: resuming after step 9" in log.text
    assert_same_run(tmp_path, tiny_run)


def test_no_flipped_bit_changes_a_checkpoint_unnoticed(tmp_path):
    train(PLAIN, work_dir=tmp_path / "run")
    path, rng = tmp_path / "run/final.pth", random.Random(0)
    good, refused = Checkpoint.load(path), 0
    for place in rng.sample(range(path.stat().st_size), 300):
        flip(path, place)
        try:
            torch.testing.assert_close(
                (loaded := Checkpoint.load(path)).state_dict, good.state_dict, rtol=0, atol=0
            )
            assert (loaded.model, loaded.init_seed) == (good.model, good.init_seed)
        except PcsslError:
            refused += 1
        flip(path, place)
    assert refused > 150


def test_default_folders_are_numbered_and_resuming_takes_the_newest(
    tmp_path, monkeypatch, stop, log
):
    monkeypatch.chdir(tmp_path)
    stop("main", 0, PLAIN, resume=True)
    assert "holds no run to resume" in log.text
    stop("main", 0, PLAIN)
    train(PLAIN, resume=True)
    folders = sorted(tmp_path.glob("work_dirs/*"))
    assert {path.name: (path / "final.pth").exists() for path in folders} == {
        "configs_plain": False,
        "configs_plain_2": True,
    }


def test_resume_may_name_the_run_or_a_file_in_it(tiny_run, tmp_path, stop):
    stop("stage2", 7, work_dir=tmp_path / "first")
    (tmp_path / "first").rename(tmp_path / "run")
    with pytest.raises(PcsslError, match="not part of a run folder"):
        train(TINY, resume=tmp_path)
    with pytest.raises(PcsslError, match="its own folder"):
        train(TINY, resume=tmp_path / "run", work_dir=tmp_path / "other")
    train(TINY, resume=tmp_path / "run" / "stage2" / "resume.pth")
    assert_same_run(tmp_path / "run", tiny_run)


def test_a_requeued_job_goes_on_in_its_own_folder_and_in_no_other(tmp_path, monkeypatch, stop, log):
    monkeypatch.chdir(tmp_path)
    other = {"cfg_options": {"train_cfg.max_epochs": 4}}
    for job, step, options in (("7", 4, {}), ("7", 7, other), ("8", 7, {})):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        stop("main", step, PLAIN, **options)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with pytest.raises(PcsslError, match="never overwritten"):
        train(PLAIN, work_dir="work_dirs/configs_plain_3")
    train(PLAIN)
    assert "resuming after step 3 of 9" in log.text
    assert [path.parent.name for path in tmp_path.glob("*/*/final.pth")] == ["configs_plain"]
