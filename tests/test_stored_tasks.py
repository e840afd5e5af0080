"""Every task and method of the first release still opens, and gives the answers that it gave.

See stored/v1_tasks/README.md. Those files are never written again.
"""

import shutil
from ast import literal_eval
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_same_tensors, read, weights

import pcssl
from pcssl import apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.models.tasks import Task, load_task

pytestmark = pytest.mark.usefixtures("no_report")
STORED = ROOT / "tests/stored/v1_tasks"
MODELS = literal_eval((STORED / "models.txt").read_text())
BEST_BOXES = 8


def models_with(key):
    return [name for name, entry in MODELS.items() if entry.get(key)]


def checkpoint(name):
    return STORED / "models" / f"{name}.pth"


def whole_task(name, entry):
    """A model names its teacher or its earlier stage by the path that it had in training."""
    stored = Checkpoint.load(checkpoint(name))
    model = repr(stored.model)
    for old_path, new_path in entry.get("refers_to", {}).items():
        model = model.replace(repr(old_path), repr(str(STORED / new_path)))
    return load_task(replace(stored, model=literal_eval(model)), checkpoint(name), Task)


def answers(path, entry):
    """What the commands give for the stored inputs, as arrays."""
    files = sorted((STORED / "inputs" / entry["inputs"]).iterdir())
    arrays = {"embeddings": apis.embed(path, files).embeddings}
    if "load_encoder" in entry["answers"]:
        arrays["encoder"] = pcssl.load_encoder(path).embed(files).numpy()
    if "per_point" in entry["answers"]:
        arrays["per_point"] = apis.embed(path, files, per_point=True).embeddings[::5]
    if "classes" in entry["answers"]:
        rows = apis.predict(path, files).rows
        arrays["classes"] = [row.label for row in rows]
        arrays["probabilities"] = [row.score for row in rows]
    if "point_labels" in entry["answers"]:
        (scan,) = apis.predict(path, files).rows
        arrays["point_labels"] = scan.labels
        if scan.instances is not None:
            arrays["point_instances"] = scan.instances
    if "boxes" in entry["answers"]:
        (scan,) = apis.predict(path, files).rows
        arrays["box_classes"] = scan.labels[:BEST_BOXES]
        arrays["box_scores"] = scan.scores[:BEST_BOXES]
        arrays["boxes"] = scan.boxes[:BEST_BOXES]
    if "upsampled" in entry["answers"]:
        apis.process(files[0], "dense.ply", upsample=4, checkpoint=path)
        arrays["upsampled"] = io.read("dense.ply").points
    return {key: np.asarray(values) for key, values in arrays.items()}


def assert_same_answers(path, name, tolerance=2e-4):
    actual = answers(path, MODELS[name])
    with np.load(checkpoint(name).with_suffix(".npz")) as expected:
        assert actual.keys() == set(expected)
        for key, values in expected.items():
            assert actual[key].shape == values.shape, key
            if values.dtype.kind == "f":
                limit = tolerance * max(1, abs(values - values.mean(axis=0)).max())
                np.testing.assert_allclose(actual[key], values, rtol=0, atol=limit, err_msg=key)
            elif key.startswith("point_"):  # rounding may tip a point between two classes
                assert (actual[key] == values).mean() > 0.995, key
            else:
                assert actual[key].tolist() == values.tolist(), key


def scores(name, entry, grown=False):
    """What `pcssl test` gives, on a copy of the data in another place."""
    data = None
    if "data" in entry:
        data = shutil.copytree(STORED / "data" / entry["data"], "data")
        if grown:
            shutil.copytree(STORED / "added" / entry["data"], data, dirs_exist_ok=True)
    options = entry.get("test_options")
    metrics = apis.test(
        entry["recipe"], checkpoint(name), data=data, work_dir="scored", cfg_options=options
    )
    return {"metrics": metrics, "details": read(Path("scored/details.json"))}


def train_frozen(name, recipe, options):
    options = options | {"model.frozen": True, "stages.scratch": None, "train_cfg.max_epochs": 1}
    options |= {"evaluation": None, "visualizer": None, "amp": "off"}
    apis.train(recipe, work_dir="frozen", pretrained=checkpoint(name), cfg_options=options)
    return Checkpoint.load("frozen/final.pth")


def count_values(tensors):
    """Without their names, which a migration may change."""
    return Counter(tensor.flatten().double().numpy().tobytes() for tensor in tensors.values())


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", MODELS)
def test_the_task_opens_with_all_its_weights(name):
    task = whole_task(name, MODELS[name])
    missing = count_values(weights(checkpoint(name))) - count_values(task.state_dict())
    assert missing.total() == 0


@pytest.mark.parametrize("name", MODELS)
def test_the_model_gives_the_answers_that_it_gave(name):
    assert_same_answers(checkpoint(name), name)


@pytest.mark.parametrize("name", models_with("pretrains"))
def test_the_backbone_serves_as_pretrained(name):
    trained = train_frozen(name, *MODELS[name]["pretrains"])
    assert_same_tensors(
        trained.part("backbone"), Checkpoint.load(checkpoint(name)).part("backbone")
    )


@pytest.mark.parametrize(
    ("name", "case"),
    [(name, case) for name in models_with("scored") for case in MODELS[name]["scored"]],
)
def test_the_same_files_get_the_same_scores(name, case):
    expected = read(checkpoint(name).with_suffix(".json"))[case]
    actual = scores(name, MODELS[name], grown=case == "grown")
    assert_same_metrics(actual["metrics"], expected["metrics"])
    details = expected["details"]
    if "right" in details:  # a score for each file
        assert actual["details"]["right"] == pytest.approx(details["right"], abs=0.005)
    if "confusion" in details:  # a row's sum counts the files or points of that class
        counts = np.sum(actual["details"]["confusion"], axis=1)
        assert counts.tolist() == np.sum(details["confusion"], axis=1).tolist()


def assert_same_metrics(actual, expected, tolerance=0.05):
    """In percentage points. A metric that has been added since does no harm."""
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("by", ["recipe", "own_config"])
@pytest.mark.parametrize("name", models_with("interrupted"))
def test_the_run_resumes_to_the_result_that_it_reached_then(name, by, log):
    entry, run = MODELS[name], shutil.copytree(STORED / "runs" / name, Path("run"))
    data = shutil.copytree(STORED / "data" / entry["data"], "data")
    start, steps = weights(run / "scratch/resume.pth"), entry["interrupted"]
    if by == "recipe":
        options = {key.replace("scans.", "auto."): value for key, value in entry["options"].items()}
        if entry["recipe"] in ("classification/folder", "semantic_segmentation/folder"):  # changed
            with pytest.raises(PcsslError, match=r"own .*run.config\.py in place of the recipe"):
                apis.train(entry["recipe"], data=data, resume=run, cfg_options=options)
            return
        metrics = apis.train(entry["recipe"], data=data, resume=run, cfg_options=options)
    else:
        metrics = apis.train(run / "config.py", data=data, resume=run)
    assert f"resuming after step {steps[0]} of {steps[1]}" in log.text

    then, now = weights(checkpoint(name)), weights(run / "final.pth")
    # The gradient of a bias before a normalisation is all rounding, which varies by processor.
    for key in (key for key in start if key in then and then[key].ndim >= 2):
        assert (now[key] - then[key]).norm() <= 0.1 * (then[key] - start[key]).norm(), key
    assert_same_answers(run / "final.pth", name, tolerance=2e-3)
    assert_same_metrics(metrics, read(checkpoint(name).with_suffix(".json"))["trained"])


def test_a_run_on_las_files_resumes_with_them_read_as_they_were_then(log):
    survey = shutil.copytree(ROOT / "tests/stored/v1_survey", Path("survey"))
    run, start = survey / "run", weights(survey / "run/scratch/resume.pth")
    metrics = apis.train(run / "config.py", data=survey / "data", resume=run)
    assert "resuming after step" in log.text
    assert metrics["mIoU"] == pytest.approx(read(survey / "metrics.json")["mIoU"], abs=0.3)
    then, now = weights(survey / "final.pth"), weights(run / "final.pth")
    for key in (key for key in start if key in then and then[key].ndim >= 2):
        assert (now[key] - then[key]).norm() <= 0.1 * (then[key] - start[key]).norm(), key
    record = Checkpoint.load(run / "final.pth").data_info
    assert not (record.converts_units or record.skips_marked_points)
