"""A checkpoint holds no path of its machine, and an edited one is refused by name."""

import json
import math
import shutil
from dataclasses import replace
from functools import reduce
from operator import getitem

import numpy as np
import pytest
import torch
from scans import save_classifier, write_shapes
from support import FINETUNE, TINY
from teachers import save_transformers_model

import pcssl
from pcssl import apis
from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.models.tasks import Task, load_task

pytestmark = pytest.mark.usefixtures("no_report")
ABSENT = object()


def test_a_run_moves_with_its_stages_and_no_checkpoint_says_where_it_was(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "moved")
    for path in run.rglob("*.pth"):
        assert tiny_run.parent.name.encode() not in path.read_bytes()
    for path in (run / "final.pth", run / "stage2/final.pth"):
        stored = Checkpoint.load(path)
        assert stored.model["teacher"]["checkpoint"] == str(run / "stage1/final.pth")
        load_task(stored, path, Task)


def test_without_its_teachers_folder_the_encoder_works_and_the_task_says_what_it_needs(tmp_path):
    folder = tmp_path / "private" / "dino"
    save_transformers_model(folder, "dinov2")
    teacher = dict(_delete_=True, type="TransformersModel", name=str(folder))
    options = {"stages.stage1": None, "stages.stage2.model.teacher": teacher, "evaluation": None}
    apis.train(TINY, work_dir=tmp_path / "run", cfg_options=options)
    load_task(Checkpoint.load(tmp_path / "run/final.pth"), "final.pth", Task)

    sent = shutil.copy(tmp_path / "run/final.pth", tmp_path / "sent.pth")
    assert b"private" not in sent.read_bytes()
    assert pcssl.load_encoder(sent).width == 32
    with pytest.raises(
        PcsslError, match=r"needs dino as its model\.teacher\.name.*sent\.paths\.json"
    ):
        load_task(Checkpoint.load(sent), sent, Task)
    (tmp_path / "sent.paths.json").write_text(json.dumps({"model.teacher.name": "private/dino"}))
    load_task(Checkpoint.load(sent), sent, Task)


def test_a_checkpoint_within_the_preprocessing_is_found_or_asked_for(tmp_path):
    options = {"train_cfg.max_epochs": 1, "dataset.train_size": 4, "evaluation": None}
    apis.train("pu_net/upsampler", work_dir=tmp_path / "private", cfg_options=options)
    path = save_classifier(tmp_path / "model.pth")
    step = dict(type="Upsample", ratio=2, checkpoint=tmp_path / "private/final.pth")
    stored = Checkpoint.load(path)
    replace(stored, preprocessing=[step, *stored.preprocessing]).save(path)
    assert b"private" not in path.read_bytes()
    cloud = np.random.default_rng(0).random((300, 3))
    expected = pcssl.load_encoder(path).embed(cloud)

    (tmp_path / "model.paths.json").unlink()
    with pytest.raises(PcsslError, match=r'Write \{"preprocessing\.0\.checkpoint": "PATH"\}'):
        pcssl.load_encoder(path).embed(cloud)

    contents = torch.load(path)  # as earlier releases stored it
    contents["preprocessing"][0]["checkpoint"] = str(step["checkpoint"])
    torch.save(contents, path)
    assert pcssl.load_encoder(path).embed(cloud).equal(expected)


def edit(path, key, value):
    contents = torch.load(path)
    *parents, last = (int(part) if part.isdigit() else part for part in key.split("/"))
    owner = reduce(getitem, parents, contents)
    if value is ABSENT:
        del owner[last]
    else:
        owner[last] = value
    torch.save(contents, path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("format_version", torch.ones(2)),
        ("model/backbone", ABSENT),
        ("model/backbone/type", ABSENT),
        ("model/backbone/type", "ClassifierHead"),
        ("model/backbone/width", "wide"),
        ("model/backbone/num_heads", -1),
        ("model/backbone/embed_widths", []),
        ("model/type", ["Classification"]),
        ("state_dict/backbone.norm.bias", [0.0] * 16),
        ("state_dict/backbone.norm.bias", torch.full((16,), math.nan)),
        ("state_dict/backbone.norm.bias", torch.ones(16).to_sparse()),
        ("state_dict/backbone.norm.bias", torch.ones(16).long()),
        ("state_dict/7", torch.ones(1)),
        ("preprocessing", None),
        ("preprocessing/0", "NormalizeToUnitBall"),
        ("preprocessing/0", {"type": "RandomRotate"}),
        ("preprocessing/1/count", 0),
        ("preprocessing/1/count", ABSENT),
        ("up_axis", "x"),
        ("channels", ["color"]),
        ("classes", 3),
        ("origin/up_axis", 1),
        ("origin/columns", 3),
        ("origin/learned", [1.0]),
        ("origin/learned_sketches", torch.ones(2, 3)),
        ("origin/learned", torch.ones(2, 3)),
        ("init_seed", "zero"),
        ("imports", None),
    ],
)
def test_every_command_names_an_edited_checkpoint(tmp_path, key, value):
    path, clouds = save_classifier(tmp_path / "edited.pth"), write_shapes(tmp_path, "rod", 1)
    edit(path, key, value)
    for command in (
        lambda: pcssl.load_encoder(path),
        lambda: apis.predict(path, clouds),
        lambda: apis.embed(path, clouds),
        lambda: apis.export(path, tmp_path / "model.onnx"),
        lambda: apis.test(TINY, path, work_dir=tmp_path / "test"),
        lambda: apis.train(FINETUNE, pretrained=path, work_dir=tmp_path / "run"),
    ):
        with pytest.raises(PcsslError, match=r"edited\.pth"):
            command()


@pytest.mark.parametrize(
    ("key", "value"),
    [("classes", ["a"]), ("model/head", None), ("model/num_classes", -1), ("channels/color", 3)],
)
def test_predict_names_a_checkpoint_whose_parts_disagree(tmp_path, key, value):
    path = save_classifier(tmp_path / "edited.pth")
    edit(path, key, value)
    with pytest.raises(PcsslError, match=r"edited\.pth"):
        apis.predict(path, write_shapes(tmp_path, "rod", 1))


def test_an_exported_model_names_no_local_path(tmp_path):
    path = save_classifier(tmp_path / "model.pth")
    step = dict(type="Upsample", ratio=2, checkpoint=str(tmp_path / "private/final.pth"))
    stored = Checkpoint.load(path)
    replace(stored, preprocessing=[step, *stored.preprocessing]).save(path)
    exported = apis.export(path, tmp_path / "model.onnx").path.read_bytes()
    assert b"Upsample" in exported and b"private" not in exported
