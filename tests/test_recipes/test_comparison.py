import runpy
from argparse import Namespace
from pathlib import Path

import pytest
from shapes import write_small_modelnet
from support import ROOT, read

from pcssl.checkpoint import Checkpoint
from pcssl.engine.config.loading import find_config

SCRIPT = runpy.run_path(str(ROOT / "benchmarks/comparison.py"))


@pytest.mark.parametrize("size", ["small", "paper"])
def test_every_row_names_recipes_that_exist(size):
    paths = dict.fromkeys(("modelnet40", "shapenet", "scanobjectnn", "few_shot"), Path("data"))
    tables, recipes = SCRIPT["Tables"](Namespace(size=size, pretraining_options={}, **paths)), set()
    for row in SCRIPT["paper_rows"]().values():
        recipes |= {run.recipe for run in tables.downstream(row)}
        if row["method"]:
            recipes.add(tables.pretraining(row | {"network": ""}).recipe)
        else:
            recipe, stage = tables.network_recipe(row["network"])
            assert (
                size == "small"
                or stage == "scratch"
                or f"{row['network']}=" in find_config(recipe).read_text()
            )
    assert len(recipes) > 15 and all(find_config(recipe).is_file() for recipe in recipes)
    assert tables.network({"network": "mvtn"})["backbone"]["type"] == "MVTN"


def test_a_row_is_pretrained_and_fine_tuned_once_and_stands_beside_the_papers(tmp_path, no_report):
    write_small_modelnet(tmp_path)
    out = tmp_path / "out"
    arguments = [str(out), "--modelnet40", str(tmp_path), "--only", "PointDif"]
    arguments += ["--cfg-options", "train_cfg.max_epochs=1", "--pretraining-options"]
    arguments += ["PointDif:model.backbone.width=16", "PointDif:evaluation=None", "ACT:unused=1"]
    SCRIPT["main"](arguments)
    final, scores = (
        out / "PointDif/modelnet40/final.pth",
        read(out / "PointDif/modelnet40/metrics.json"),
    )
    assert Checkpoint.load(final).model["backbone"]["width"] == 16
    cell = f"{scores['accuracy']:.1f} / {scores['best_epoch_on_test/accuracy']:.1f} (-)"
    for name in ("comparison.md", "comparison.tex"):
        (line,) = [line for line in (out / name).read_text().splitlines() if "PointDif" in line]
        assert cell in line and "- (93.29)" in line and "(22.1)" in line
    written = final.stat().st_mtime_ns
    SCRIPT["main"](arguments)
    assert final.stat().st_mtime_ns == written
