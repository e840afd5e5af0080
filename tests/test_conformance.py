"""What every project must do. Each is found by its folder, and run from its quickstart."""

import shutil
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from processes import on_ranks
from scenes import NETWORKS
from support import (
    EVERY_BACKBONE,
    FINETUNE,
    ROOT,
    assert_same_run,
    assert_same_tensors,
    read,
)

from pcssl import apis
from pcssl.checkpoint import Checkpoint
from pcssl.datasets.loading import collate
from pcssl.engine import TrainLoop
from pcssl.engine.config.loading import load_config
from pcssl.engine.experiment.trainer import StageTraining, stage_dataset
from pcssl.engine.plan.stages import plan_stages
from pcssl.errors import PcsslError
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.settings.declarations import shipped_projects

pytestmark = pytest.mark.usefixtures("no_report")
BACKBONES = EVERY_BACKBONE | {"unet": NETWORKS["sr_unet"]}
del BACKBONES["pointnet2_multi"]
FEW_POINTS = [dict(type="NormalizeToUnitBall"), dict(type="SamplePoints", count=80)]


def shrink(project, folder):
    """The quickstart, with three steps in each stage, of two passes each."""
    base = ROOT / "configs" / project / "quickstart.py"
    config, one = load_config(base, {}), dict(train_cfg=dict(max_epochs=1))
    own = dict(
        _base_=str(base),
        dataset=dict(train_size=12, num_points=96),
        train_dataloader=dict(batch_size=4),
        train_cfg=dict(max_epochs=1, micro_batch_size=2),
        stages=dict.fromkeys(config["stages"], one),
        default_hooks=dict(collapse=None, checkpoint=dict(minutes=0)),
        evaluation=None,
        visualizer=None,
        amp="off",
    )
    if "voxel_size" in config:
        own |= dict(voxel_size=0.25, dataset=dict(train_size=12, num_points=900))
    else:
        own["preprocessing"] = FEW_POINTS
    if config["model"]["backbone"]["type"] == "PointTransformer":
        own["model"] = dict(backbone=dict(width=16, depth=1, embed_widths=(8, 8, 8)))
    return write(folder / "shrunk.py", own)


def write(path, config):
    path.write_text("\n".join(f"{key} = {value!r}" for key, value in config.items()))
    return path


def train_and_copy(config, run, monkeypatch):
    """Beside the run, this leaves its folder as it was before each stage's last step."""
    original = TrainLoop.run_iter

    def run_iter(loop, *step):
        if loop.iter == 2:
            shutil.copytree(run, run.with_name(loop.runner.stage.name))
        original(loop, *step)

    with monkeypatch.context() as patch:
        patch.setattr(TrainLoop, "run_iter", run_iter)
        apis.train(config, work_dir=run)


def prepared(stage, dataset=None):
    dataset = dataset or stage_dataset(stage)
    task = StageTraining(stage, dataset).task.train()
    task.prepare(dataset)
    return task, collate([dataset[index] for index in range(4)])


def total(task, batch, turn=""):
    task.turn = turn
    torch.manual_seed(0)
    values = task(batch, BatchGenerator(0, batch.indices))
    return sum(value for name, value in values.items() if "loss" in name)


def as_given(task, batch):
    return batch if task.uses_labels else batch.without_labels()


def turns(task):
    """Each optimiser's name, and its trainable weights."""
    for turn, parts in (task.optimizers or {"": [""]}).items():
        own = [pair for part in parts for pair in task.get_submodule(part).named_parameters(part)]
        yield turn, {name: weight for name, weight in own if weight.requires_grad}


def assert_learns(task, batch):
    for turn, own in turns(task):
        task.zero_grad()
        (before := total(task, batch, turn)).backward()
        assert [name for name, weight in own.items() if weight.grad is None] == []
        optimizer = torch.optim.Adam(own.values(), 1e-4)
        for _ in range(2):
            optimizer.step()
        with torch.no_grad():
            assert total(task, batch, turn) < before


def assert_ignores_labels(stage):
    """Neither `prepare` nor `loss` may use them, whatever the loop takes away."""
    (task, batch), other = prepared(stage), copy(stage_dataset(stage))
    if other.labels is not None:
        other.labels = np.roll(other.labels, 1)
    again, changed = prepared(stage, other)
    turn = next(iter(task.optimizers), "")
    is_same = total(task, batch, turn) == total(again, as_given(again, changed), turn)
    assert is_same != task.uses_labels
    return task, as_given(task, batch)


def assert_works_on_each_backbone_or_says_why_not(stage):
    """One short pass, for those that offer what the task and its head need."""
    model, dataset = stage.config["model"], stage_dataset(stage)
    needs = {*MODELS.resolve(model).needs, *getattr(MODELS.resolve(model["head"]), "needs", ())}
    for name, backbone in BACKBONES.items():
        other = replace(stage, config=stage.config | {"model": model | {"backbone": backbone}})
        if not needs <= MODELS.resolve(backbone).capabilities:
            with pytest.raises(PcsslError, match="needs a backbone that offers"):
                StageTraining(other, dataset)
            continue
        task, batch = prepared(other, dataset)
        with torch.autocast("cpu", torch.bfloat16):
            loss = total(task, as_given(task, batch))
        loss.backward()
        for key, weight in dict(turns(task))[""].items():
            assert weight.grad is not None and weight.grad.isfinite().all(), (name, key)


def assert_shows_its_task(task, batch):
    with torch.no_grad():
        shown = task.eval().illustrate(batch, BatchGenerator(0, batch.indices))
    for sketch in shown.rows.values() if shown else ():
        assert len(sketch.points) == len(batch) and sketch.points.isfinite().all()
        assert sketch.groups is None or sketch.groups.shape == sketch.points.shape[:2]
    return bool(shown or task.panels)


@pytest.mark.parametrize("project", shipped_projects())
def test_a_project_conforms(project, tmp_path, monkeypatch, log):
    assert (ROOT / "projects" / project / "README.md").is_file()
    train_and_copy(config := shrink(project, tmp_path), run := tmp_path / "run", monkeypatch)
    on_ranks(2, "train", config, "--work-dir", tmp_path / "ranks")
    plan, shown = plan_stages(load_config(config, {}), run), []
    # Later steps drift apart, as batch normalisation of two clouds magnifies rounding.
    one, two = (read(e / plan[0].name / "history.json")["loss"] for e in (run, tmp_path / "ranks"))
    assert len(one) == len(two) == 3 and one[0][1] == pytest.approx(two[0][1], rel=1e-4)
    for stage in plan:
        task, batch = assert_ignores_labels(stage)
        assert type(task).__module__.startswith(f"pcssl.projects.{project}.")
        assert_learns(task, batch)
        shown.append(assert_shows_its_task(task, batch))

        apis.train(config, resume=tmp_path / stage.name)
        assert f"{stage.name}: resuming after step 2 of 3" in log.text
        assert_same_run(tmp_path / stage.name, run)
    if "voxel_size" not in plan[0].config:  # scenes are shown by their protocol
        assert any(shown)
        assert_works_on_each_backbone_or_says_why_not(plan[0])

    own = dict(_base_=str(FINETUNE), model=dict(frozen=True), stages=dict(scratch=None))
    own |= dict(train_cfg=dict(max_epochs=1), dataset=dict(train_size=8), preprocessing=FEW_POINTS)
    downstream = write(tmp_path / "use.py", own | dict(evaluation=None, visualizer=None))
    apis.train(downstream, work_dir=tmp_path / "use", pretrained=run / "final.pth")
    assert "loaded 100% of the backbone" in log.text
    parts = (Checkpoint.load(e / "final.pth").part("backbone") for e in (run, tmp_path / "use"))
    assert_same_tensors(*parts)
