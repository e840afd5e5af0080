from pathlib import Path

import pytest
from support import TINY

from pcssl import CONFIGS_DIR
from pcssl.apis.runs.options import configure
from pcssl.engine.config.loading import find_config, load_config
from pcssl.engine.experiment.preflight import check_stage
from pcssl.engine.plan.stages import plan_stages, shorten
from pcssl.errors import PcsslError


def plan(overrides, config=TINY):
    return [
        stage.config
        for stage in plan_stages(load_config(find_config(config), overrides), Path("/run"))
    ]


@pytest.mark.parametrize(
    "path", sorted(CONFIGS_DIR.glob("[!_]*/[!_]*.py")), ids=lambda path: path.stem
)
def test_each_shipped_recipe_is_found_by_name_and_names_real_classes(path):
    assert find_config(f"{path.parent.name}/{path.stem}") == path
    config = load_config(path, {})
    config |= {"voxel_size": 0.1} if config.get("voxel_size", 1) is None else {}
    config |= {"least_points": 20} if config.get("least_points", 1) is None else {}
    for stage in shorten(plan_stages(config, Path("/run"))):
        check_stage(stage)
        assert stage.config["train_dataloader"]["dataset"]["split"] == "train"


def test_stages_lie_over_the_overridden_config():
    first, second = plan(
        {
            "model.backbone.depth": 5,
            "model.teacher.widths": [8, 8],
            "stages.stage2.model.backbone.depth": 7,
        }
    )
    assert (first["model"]["backbone"]["depth"], second["model"]["backbone"]["depth"]) == (5, 7)
    assert first["model"]["teacher"]["widths"] == [8, 8]
    assert second["model"]["teacher"] == dict(
        type="StageOneTeacher", checkpoint="/run/stage1/final.pth", average=False
    )


def test_overrides_reach_references_and_list_items():
    overrides = {
        "data_root": "/else",
        "splits.train": "fit",
        "splits.test": "val",
        "model.augmentations.1.limit": 0.5,
    }
    config = plan(overrides, "pointsd/modelnet40_cpu")[1]
    assert config["train_dataloader"]["dataset"] == dict(type="ModelNet", root="/else", split="fit")
    assert config["evaluation"]["test"] == dict(type="ModelNet", root="/else", split="val")
    assert config["model"]["augmentations"][1]["limit"] == 0.5


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("train_cfg.max_epochs", "no effect.*stages.stage1.train_cfg.max_epochs or stages.stage2"),
        ("model.head.loss.type", "no effect.*stages.stage1.model.head.loss.type"),
        ("train_dataloader.batchsize", "Did you mean 'batch_size'"),
        ("modle.backbone.depth", "Did you mean 'model'"),
        ("stages.stage3.train_cfg.max_epochs", "no key stages.stage3"),
        ("stages.stage1.train_dataloader.batchsize", "Did you mean 'batch_size'"),
        ("model.augmentations.5.limit", "no key"),
        ("stages.stage1.seeds", "concerns the whole run"),
    ],
)
def test_an_override_that_would_do_nothing_is_refused(key, message):
    with pytest.raises(PcsslError, match=message):
        plan({key: 1})


def test_a_variable_that_python_has_already_used_cannot_be_overridden(tmp_path):
    config = tmp_path / "mine.py"
    config.write_text(
        TINY.read_text() + "data_root = 'a'\ndataset = dict(type='ArrayDataset', root=data_root)\n"
    )
    with pytest.raises(PcsslError, match="data_root would have no effect"):
        configure(config, {"data_root": "b"}, None)
    with pytest.raises(PcsslError, match="--data would have no effect"):
        configure(config, {}, "b")


def test_a_stage_cannot_use_a_later_stages_result():
    with pytest.raises(PcsslError, match="nor an earlier stage"):
        plan({"stages.stage1.pretrained": "${stages.stage2}"})


def test_the_papers_recipe_has_the_papers_settings():
    for config in plan({}, "pointsd/shapenet_sd15"):
        optimizer = config["optim_wrapper"]["optimizer"]
        assert (optimizer["type"], optimizer["lr"], optimizer["weight_decay"]) == (
            "AdamW",
            1.25e-4,
            0.01,
        )
        assert (config["train_dataloader"]["batch_size"], config["train_cfg"]["max_epochs"]) == (
            64,
            300,
        )
        assert (config["model"]["pictures"]["size"], config["model"]["mixing"]["probability"]) == (
            64,
            0.5,
        )
