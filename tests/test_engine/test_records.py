"""A run's records hold what ran, and a setting that cannot run is refused."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from mmengine import Config
from scans import save_classifier, write_classes
from support import CLASSIFY, FINETUNE, PLAIN, SMALL_BACKBONE, SMALL_BACKBONES, read

from pcssl import apis
from pcssl.checkpoint import Checkpoint
from pcssl.engine import TrainLoop
from pcssl.errors import PcsslError
from pcssl.runtime.devices import current_dtype

pytestmark = pytest.mark.usefixtures("no_report")
DGCNN = SMALL_BACKBONES["dgcnn"]
SHORT = {"train_cfg.max_epochs": 1}


@pytest.fixture
def dgcnn(tmp_path):
    return save_classifier(tmp_path / "dgcnn.pth", DGCNN, up_axis="y")


@pytest.fixture
def transformer(tmp_path):
    return save_classifier(tmp_path / "transformer.pth")


def heir(folder, text, base=FINETUNE, name="mine.py"):
    (folder / name).write_text(f"_base_ = {str(base)!r}\n{text}\n")
    return folder / name


def as_json(value):
    return json.loads(json.dumps(value))


def config_in(folder):
    return as_json(Config.fromfile(folder / "config.py").to_dict())


def stop_at(monkeypatch, step, config, **options):
    original = TrainLoop.run_iter

    def interrupted(loop, *args):
        if loop.iter == step:
            raise KeyboardInterrupt
        original(loop, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainLoop, "run_iter", interrupted)
        apis.train(config, **options)


def test_every_record_names_the_backbone_and_frame_that_ran(dgcnn, tmp_path, log):
    run = tmp_path / "run"
    apis.train(FINETUNE, work_dir=run, pretrained=dgcnn, cfg_options=SHORT)
    stored = torch.load(run / "final.pth")
    configs = [
        read(run / "run.json")["config"],
        *map(config_in, [run, run / "main", run / "scratch"]),
    ]
    for model in (as_json(stored["model"]), *(config["model"] for config in configs)):
        assert (model["backbone"], model["up_axis"]) == (as_json(DGCNN), "y")
    assert config_in(run / "main")["model"] == as_json(stored["model"])
    assert "DGCNN takes the place of the recipe's backbone" in log.text

    apis.train(CLASSIFY, work_dir=tmp_path / "plain", cfg_options=SHORT)
    recipes = apis.compare(run, tmp_path / "plain").recipe
    assert recipes["model.backbone"] == ["DGCNN", "PointTransformer"]
    assert apis.train(run / "config.py", work_dir=tmp_path / "again") == read(run / "metrics.json")


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("model = dict(backbone=dict(_delete_=True, type='DGCNN'))", "backbone.type"),
        ("model = dict(backbone=dict(depth=5))", "backbone.depth"),
        ("model = dict(backbone=dict(width=192))", "backbone.width"),  # as the shipped recipe has
        ("model = {'backbone': {'width': 192}}", "backbone.width"),
        ("sizes = dict(depth=5)\nmodel = dict(backbone=sizes)", "backbone.depth"),
        ("_base_.model.backbone.depth = 5", "backbone.depth"),
        ("cases = dict(deep=dict(model=dict(backbone=dict(depth=5))))", "backbone.depth"),
        (
            "stages = dict(main=dict(model=dict(backbone=dict(depth=5))), scratch=None)",
            "backbone.depth",
        ),
        ("model = dict(up_axis='y')", "up_axis"),
    ],
)
def test_a_config_file_that_the_checkpoint_contradicts_is_refused(transformer, tmp_path, text, key):
    config = heir(tmp_path, text)
    for path in (config, heir(tmp_path, "", config, "further.py")):
        with pytest.raises(PcsslError, match=rf"model\.{key} is .*transformer\.pth"):
            apis.train(path, work_dir=tmp_path / "run", pretrained=transformer)
    assert not (tmp_path / "run").exists()


def test_an_override_of_the_whole_backbone_is_refused_too(dgcnn, tmp_path):
    options = {"model.backbone": SMALL_BACKBONE}
    with pytest.raises(PcsslError, match=r"model\.backbone\.type is 'PointTransformer'"):
        apis.train(FINETUNE, work_dir=tmp_path / "run", pretrained=dgcnn, cfg_options=options)


def test_a_folder_recipe_takes_free_settings_from_a_file_and_refuses_the_others(dgcnn, tmp_path):
    options = dict(data=write_classes(tmp_path / "data"), pretrained=dgcnn)
    options["cfg_options"] = SHORT | {"explain": False, "stages.scratch": None}
    base = "{{$PCSSL_CONFIGS:}}/classification/folder.py"
    config = heir(tmp_path, "model = dict(backbone=dict(_delete_=True, type='PointNet'))", base)
    with pytest.raises(PcsslError, match=r"model\.backbone\.type is 'PointNet'"):
        apis.train(config, work_dir=tmp_path / "run", **options)
    config = heir(tmp_path, "model = dict(backbone=dict(k=6))", base)
    apis.train(config, work_dir=tmp_path / "run", **options)
    assert Checkpoint.load(tmp_path / "run/final.pth").model["backbone"] == DGCNN | {"k": 6}
    # Twelve clouds are left to train on, and the recipe's batch is twenty.
    assert config_in(tmp_path / "run/main")["train_dataloader"]["batch_size"] == 12


@pytest.mark.parametrize("cases", ["{}", "dict(a={}, b=dict(label_fraction=0.5))"])
def test_stages_with_different_backbones_are_each_recorded(dgcnn, tmp_path, cases):
    stages = dict(
        main=dict(pretrained=str(dgcnn)),
        later=dict(pretrained="${stages.main}"),
        alone={},
        scratch=None,
    )
    config, run = heir(tmp_path, f"stages = {stages}\ncases = {cases}"), tmp_path / "run"
    apis.train(config, work_dir=run, cfg_options=SHORT | {"evaluation": None})
    record, place = read(run / "run.json")["config"], run
    if record["cases"]:
        record, place = record["cases"]["b"], run / "b"
    for name, kind in dict(main="DGCNN", later="DGCNN", alone="PointTransformer").items():
        backbone = as_json(Checkpoint.load(place / name / "final.pth").model["backbone"])
        assert backbone == record["stages"][name]["model"]["backbone"] and backbone["type"] == kind
    assert apis.train(run / "config.py", resume=run) == {}


def test_the_record_of_a_test_holds_the_checkpoints_model_and_the_scored_seed(tmp_path):
    options = SHORT | {"model.backbone": DGCNN}
    apis.train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=options)
    final, scored = tmp_path / "run/final.pth", tmp_path / "scored"
    apis.test(heir(tmp_path, "seeds = [4, 5]\namp = 'bf16'"), final, work_dir=scored)
    record = read(scored / "run.json")
    assert (record["seeds"], record["precision"]) == ([4], "float32")
    for config in (record["config"], config_in(scored)):
        assert config["model"]["backbone"] == as_json(DGCNN)


@pytest.mark.parametrize(("has_bf16", "amp"), [(True, "bf16"), (False, "off")])
def test_auto_is_recorded_as_what_it_was_and_stays_that_on_another_machine(
    tmp_path, monkeypatch, has_bf16, amp
):
    from task_parts import Contrast

    used, original = set(), Contrast.loss

    def noting(task, batch, generator):
        used.add(str(current_dtype(batch.coords.device)))
        return original(task, batch, generator)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(Contrast, "loss", noting)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    stop_at(monkeypatch, 4, PLAIN, work_dir=tmp_path)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: not has_bf16)
    apis.train(PLAIN, resume=tmp_path)
    record = read(tmp_path / "run.json")
    assert used == {f"torch.{record['precision']}"}
    configs = record["config"], config_in(tmp_path), config_in(tmp_path / "main")
    assert [config["amp"] for config in configs] == [amp] * 3


def test_a_run_whose_record_holds_only_the_request_resumes_and_compares_as_it_ran(
    dgcnn, tmp_path, monkeypatch
):
    apis.train(CLASSIFY, work_dir=tmp_path / "plain")
    run = tmp_path / "run"
    stop_at(monkeypatch, 4, FINETUNE, work_dir=run, pretrained=dgcnn)
    record = read(run / "run.json")
    record["config"] |= {
        "amp": "auto",
        "model": read(tmp_path / "plain/run.json")["config"]["model"],
    }
    del record["precision"]
    (run / "run.json").write_text(json.dumps(record))
    apis.train(CLASSIFY, resume=run, pretrained=dgcnn)
    recipes = apis.compare(run, tmp_path / "plain").recipe
    assert recipes["model.backbone"] == ["DGCNN", "PointTransformer"]


def test_a_learned_by_that_the_checkpoint_would_replace_is_refused(transformer, tmp_path):
    learned = replace(Checkpoint.load(transformer), origin={"learned": torch.ones(1, 53)})
    learned.save(transformer)
    options = {"dataset.learned_by": str(shutil.copy(transformer, tmp_path / "other.pth"))}
    with pytest.raises(PcsslError, match=r"dataset\.learned_by is .*other\.pth"):
        apis.train(
            "classification/folder",
            data=write_classes(tmp_path / "data"),
            work_dir=tmp_path / "run",
            pretrained=transformer,
            cfg_options=options,
        )
