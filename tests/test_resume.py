import json

import pytest
from support import ROOT, TINY, assert_same_tensors, two_ranks, weights

from pcssl import apis
from pcssl.apis import train
from pcssl.engine import TrainLoop
from pcssl.errors import PcsslError
from pcssl.runtime.files import atomic_write


def stop(monkeypatch, stage, step, **options):
    original = TrainLoop.run_iter

    def interrupted(loop, *args):
        if (loop.runner.stage_name, loop.iter) == (stage, step):
            raise KeyboardInterrupt
        original(loop, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainLoop, "run_iter", interrupted)
        train(TINY, **options)


def assert_same_run(first, second):
    for stage in ("stage1", "stage2"):
        assert_same_tensors(
            weights(first / stage / "final.pth"), weights(second / stage / "final.pth")
        )
        assert (first / stage / "history.json").read_text() == (
            second / stage / "history.json"
        ).read_text()
    assert (first / "metrics.json").read_text() == (second / "metrics.json").read_text()


@pytest.mark.parametrize(
    ("stage", "step"), [("stage1", 1), ("stage1", 4), ("stage2", 0), ("stage2", 7)]
)
def test_a_stopped_run_resumes_to_the_same_weights(
    tiny_run, tmp_path, monkeypatch, no_report, log, stage, step
):
    stop(monkeypatch, stage, step, work_dir=tmp_path)
    log.clear()
    train(TINY, work_dir=tmp_path, resume=True, cfg_options={"train_dataloader.num_workers": 1})
    assert_same_run(tmp_path, tiny_run)
    assert ("stage1: finished already" in log.text) == (stage == "stage2")
    assert (f"{stage}: resuming after epoch {step // 3}" in log.text) == (step >= 3)


@pytest.mark.parametrize("amp", ["bf16", "fp16"])
def test_resuming_is_exact_with_adamw_mixed_precision_and_fixed_targets(
    tmp_path, monkeypatch, no_report, amp
):
    options = {
        "optim_wrapper.optimizer": dict(type="AdamW", lr=1e-3, fused=True),
        "model.mirror": False,
        "model.mixing": None,
        "stages.stage2.model.fixed_targets": True,
    }
    train(TINY, work_dir=tmp_path / "unbroken", cfg_options=options, amp=amp)
    broken = dict(work_dir=tmp_path / "broken", cfg_options=options, amp=amp, resume=True)
    stop(monkeypatch, "stage1", 4, **broken)
    stop(monkeypatch, "stage2", 4, **broken)
    train(TINY, **broken)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")


def test_resuming_refuses_another_config_or_a_damaged_state(tmp_path, monkeypatch):
    stop(monkeypatch, "stage1", 4, work_dir=tmp_path)
    with pytest.raises(PcsslError, match=r"train_dataloader\.batch_size=8, not 4"):
        train(TINY, work_dir=tmp_path, resume=True, cfg_options={"train_dataloader.batch_size": 4})
    state = tmp_path / "stage1" / "resume.pth"
    state.write_bytes(state.read_bytes()[:1000])
    with pytest.raises(PcsslError, match=r"resume\.pth is damaged"):
        train(TINY, work_dir=tmp_path, resume=True)


def test_default_folders_are_numbered_and_resuming_takes_the_newest(
    tmp_path, monkeypatch, no_report, log
):
    monkeypatch.chdir(tmp_path)
    stop(monkeypatch, "stage1", 0, resume=True)
    assert "holds no run to resume" in log.text
    stop(monkeypatch, "stage1", 0)
    train(TINY, resume=True)
    assert sorted(path.name for path in tmp_path.glob("work_dirs/*")) == [
        "configs_tiny",
        "configs_tiny_2",
    ]
    assert [path.parent.name for path in tmp_path.glob("work_dirs/*/final.pth")] == [
        "configs_tiny_2"
    ]


def test_resume_may_name_the_run_or_a_file_in_it(tiny_run, tmp_path, monkeypatch, no_report):
    stop(monkeypatch, "stage2", 7, work_dir=tmp_path / "run")
    with pytest.raises(PcsslError, match="not part of a run folder"):
        train(TINY, resume=tmp_path)
    with pytest.raises(PcsslError, match="its own folder"):
        train(TINY, resume=tmp_path / "run", work_dir=tmp_path / "other")
    train(TINY, resume=tmp_path / "run" / "stage2" / "resume.pth")
    assert_same_run(tmp_path / "run", tiny_run)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "state").write_bytes(b"old")
    with pytest.raises(OSError), atomic_write(tmp_path / "state") as stream:
        stream.write(b"half")
        raise OSError
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"state": b"old"}


def test_two_ranks_complete_both_stages_in_step_and_score_as_one_process_does(tmp_path):
    config = tmp_path / "ranks.py"
    config.write_text(
        TINY.read_text()
        + "custom_imports = dict(imports=['rank_hook'])\n"
        + "custom_hooks = [dict(type='SaveOwnWeights')]\n"
    )
    options = [
        "--work-dir",
        tmp_path / "run",
        "--launcher",
        "pytorch",
        "--cfg-options",
        "dataset.test_size=140",
    ]
    two_ranks(ROOT / "tools" / "train.py", config, *options)
    for stage in ("stage1", "stage2"):
        assert_same_tensors(
            *(weights(tmp_path / "run" / stage / f"rank{rank}.pth") for rank in (0, 1))
        )
    assert (tmp_path / "run" / "report.html").exists()
    alone = apis.test(
        TINY,
        tmp_path / "run" / "final.pth",
        work_dir=tmp_path / "test",
        cfg_options={"dataset.test_size": 140},
    )
    assert json.loads((tmp_path / "run" / "metrics.json").read_text()) == alone
