import numpy as np
import pytest
from support import PLAIN, TINY, weights
from teachers import save_transformers_model

from pcssl.apis import train
from pcssl.engine.runner.train_step import Stepper
from pcssl.errors import PcsslError

pytestmark = pytest.mark.usefixtures("no_report")


def test_the_time_is_that_of_all_steps_of_all_repeats(tmp_path, monkeypatch, log):
    """On a clock that a step alone moves, by two seconds."""
    clock, original = [0.0], Stepper.step

    def step(*args):
        clock[0] += 2
        return original(*args)

    monkeypatch.setattr(Stepper, "step", step)
    monkeypatch.setattr("pcssl.engine.experiment.cost_estimate.perf_counter", lambda: clock[0])
    monkeypatch.chdir(tmp_path)
    options = {"dataset.train_size": 205, "train_cfg.max_epochs": 50}
    estimates = train(PLAIN, dry_run=True, seeds=[0, 1, 2], cfg_options=options)
    assert estimates["seconds"] == 3 * 50 * 20 * 2
    assert "3,000 steps of 2 s, about 100 minutes" in log.text
    assert 2e8 < estimates["memory_bytes"] < 2e10 and not list(tmp_path.iterdir())


def test_the_disk_is_that_of_the_checkpoints_and_of_the_cache(tmp_path, monkeypatch):
    save_transformers_model(tmp_path / "teacher", "dinov2")
    teacher = dict(_delete_=True, type="TransformersModel", name=str(tmp_path / "teacher"))
    options = {"stages.stage1": None, "stages.stage2.model.teacher": teacher, "evaluation": None}
    options |= {"dataset.train_size": 192, "stages.stage2.train_cfg.max_epochs": 1}
    estimates = train(TINY, dry_run=True, cfg_options=options)
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "cache"))
    train(TINY, work_dir=tmp_path / "run", cfg_options=options)
    cached = sum(path.stat().st_size for path in tmp_path.glob("cache/*/*"))
    assert estimates["cache_bytes"] == pytest.approx(cached, rel=0.15)
    model = sum(each.nbytes for each in weights(tmp_path / "run/final.pth").values())
    # Two checkpoints, and three states that each add one or two moments for every weight.
    assert (2 + 3 * 2) * model < estimates["disk_bytes"] < (2 + 3 * 3) * model


def test_a_bad_file_is_found_though_no_step_would_draw_it(tmp_path):
    for folder in ("ShapeNet-55", "shapenet_pc"):
        (tmp_path / folder).mkdir()
    names = [f"01-{row}.npy" for row in range(200)]
    for name in names:
        np.save(tmp_path / "shapenet_pc" / name, np.eye(20, 3))
    (tmp_path / "ShapeNet-55/train.txt").write_text("\n".join(names))
    (tmp_path / "shapenet_pc/01-199.npy").write_bytes(b"\x93NUMPY")
    dataset = dict(type="ShapeNet55", root=str(tmp_path))
    with pytest.raises(PcsslError, match=r"01-199\.npy"):
        train(PLAIN, dry_run=True, cfg_options={"dataset": dataset})
