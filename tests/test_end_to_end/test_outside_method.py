"""The DINO of docs/adding-a-method.md, with a dataset and a metric, as an outside package."""

import re
import sys

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors
from support import ROOT, read
from torch.testing import assert_close

import pcssl
from pcssl import apis
from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.models.tasks import Task, load_task
from pcssl.registry import DATASETS, METRICS, MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

SMALL = """
_base_ = "documented.py"
custom_imports = dict(imports=["point_dino", "pebbles"])
dataset = dict(_delete_=True, type="RoughPebbles")
preprocessing = [dict(type="NormalizeToUnitBall")]
model = dict(
    backbone=dict(width=16, depth=1, num_patches=4, patch_size=8, embed_widths=(8, 8, 8)),
    head=dict(hidden_width=16),
    prototypes=8,
)
train_dataloader = dict(batch_size=20)
train_cfg = dict(max_epochs=2)
evaluation = dict(metrics=[dict(type="NeighborRoughness")])
default_hooks = dict(checkpoint=dict(type="CheckpointHook", at=[1, 2]))
amp = "off"
"""

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dino")
    page = (ROOT / "docs/adding-a-method.md").read_text("utf-8")
    module, documented = re.findall(r"(?s)```python\n(.*?)```", page)[:2]
    for name, text in {"point_dino": module, "documented": documented, "small": SMALL}.items():
        (folder / f"{name}.py").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder / "small.py"
    del sys.modules["point_dino"], sys.modules["pebbles"], MODELS.module_dict["PointDINO"]
    del DATASETS.module_dict["RoughPebbles"], METRICS.module_dict["NeighborRoughness"]


@pytest.fixture(scope="module")
def run(config):
    apis.train(config, work_dir=config.parent / "run")
    return config.parent / "run"


def weights(run):
    return Checkpoint.load(run / "final.pth").state_dict


def test_it_is_probed_kept_scored_and_reported(config, run, tmp_path):
    assert [step for step, _ in read(run / "main/history.json")["val/gap"]] == [2, 4]
    assert "The teacher sees only the first two." in (run / "report.html").read_text("utf-8")

    pebbles = DATASETS.build(dict(type="RoughPebbles", split="test"))
    kept = run / "main/epoch_1.pth"
    features = pcssl.load_encoder(kept).embed([pebbles.read(row).points for row in range(40)])
    nearest = NearestNeighbors(n_neighbors=1).fit(features).kneighbors()[1][:, 0]
    gap = np.abs(pebbles.roughness - pebbles.roughness[nearest]).mean()
    assert apis.test(config, kept, work_dir=tmp_path)["gap"] == pytest.approx(gap)


def test_the_teacher_and_centre_resume_exactly(config, run, tmp_path, monkeypatch):
    dino = MODELS.get("PointDINO")
    after_step = dino.after_step

    def fail_in_the_last_step(task):
        if task.progress > 0.7:
            raise RuntimeError("killed")
        after_step(task)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="killed"):
        patch.setattr(dino, "after_step", fail_in_the_last_step)
        apis.train(config, work_dir=tmp_path)
    assert (tmp_path / "main/resume.pth").exists()
    apis.train(config, work_dir=tmp_path, resume=True)
    assert_close(weights(tmp_path), weights(run), rtol=0, atol=0)


def test_the_centre_covers_the_whole_batch_under_accumulation(config, tmp_path):
    options = {
        "model.backbone": dict(type="PointNet", widths=(8, 16), t_nets=False, _delete_=True),
        "train_cfg.max_steps": 1,
        "evaluation": None,
    }
    centers = []
    with pytest.MonkeyPatch.context() as patch:
        # Batch normalisation would make the logits themselves depend on the passes.
        patch.setattr(torch.nn.functional, "batch_norm", lambda values, *args, **kwargs: values)
        for size in (20, 5):
            folder, passes = tmp_path / str(size), {"train_cfg.micro_batch_size": size}
            apis.train(config, work_dir=folder, cfg_options=options | passes)
            centers.append(weights(folder)["center"])
    assert centers[0].any()
    assert_close(*centers, rtol=0, atol=1e-7)


def test_the_teacher_starts_from_the_pretrained_weights(config, run, tmp_path):
    options = {"model.momentum": 1.0, "train_cfg.max_steps": 1, "evaluation": None}
    pretrained = run / "final.pth"
    apis.train(config, work_dir=tmp_path, pretrained=pretrained, seeds=[1], cfg_options=options)
    teacher = load_task(Checkpoint.load(tmp_path / "final.pth"), "", Task).teacher[0]
    backbone = load_task(Checkpoint.load(pretrained), "", Task).backbone
    assert_close(dict(teacher.named_parameters()), dict(backbone.named_parameters()))


def test_upright_undoes_the_backbones_frame(config):
    task = MODELS.build(apis.load_config(config, cfg_options={"model.up_axis": "y"}).model)
    batch = PointBatch.from_dense(torch.rand(2, 8, 6), {"normal": 3})
    view = task.augment(batch, BatchGenerator(0, [0, 1]))
    assert not torch.equal(view.coords, batch.coords)
    assert_close(task.upright(view).coords, batch.coords)
    assert_close(task.upright(view).channels, batch.channels)


@pytest.mark.parametrize("setting", ["high", "hihg"])
def test_a_fault_names_its_crop(config, tmp_path, setting):
    with pytest.raises(PcsslError, match=r"model\.local_views\.2\.0: RandomBall"):
        options = {f"model.local_views.2.0.{setting}": 0.05}
        apis.train(config, work_dir=tmp_path, cfg_options=options)


def test_a_dry_run_does_not_warn_of_its_own_shortness(config, log):
    options = {"custom_hooks": [dict(type="EMAHook", momentum=0.5, begin_epoch=2)]}
    apis.train(config, dry_run=True, cfg_options=options)
    assert "The dry run passed" in log.text
    assert "Hook" not in log.text
