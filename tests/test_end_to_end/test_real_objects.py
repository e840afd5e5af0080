"""`classification/folder`: what it chooses to use, its scores and flags, ONNX, and `explore`."""

import shutil

import numpy as np
import onnxruntime
import pytest
from scans import SMALL, rows, shape
from scipy.spatial.transform import Rotation
from scipy.special import softmax
from support import assert_same_run

from pcssl import apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.cli import main
from pcssl.engine import TrainLoop
from pcssl.errors import PcsslError
from pcssl.io.finding import find_clouds
from pcssl.structures import PointCloud

pytestmark = pytest.mark.usefixtures("no_report")
RECIPE, QUICK = "classification/folder", SMALL | {"train_cfg.max_epochs": 2, "explain": False}


def scan(rng, kind="ball", size=1.0, count=None, intensity=50):
    points = size * shape(kind, rng, count)
    values = (intensity + rng.normal(0, 5, len(points))).astype(np.float32)
    return PointCloud(points, {"intensity": values})


def write(root, classes, count=12, seed=0):
    """`classes` maps each name to its settings of `scan`."""
    rng = np.random.default_rng(seed)
    for name, settings in classes.items():
        for number in range(count):
            io.write(root / name / f"{name}{number}.ply", scan(rng, **settings))
    return root


def train(data, run, **options):
    return apis.train(RECIPE, data=data, work_dir=run, cfg_options=QUICK | options)


SIZES = {"small": {}, "large": dict(size=2), "rod": dict(kind="rod")}


@pytest.fixture(scope="module")
def by_size(tmp_path_factory):
    root = tmp_path_factory.mktemp("sizes")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pcssl.engine.experiment.run.report_run", lambda *args: None)
        metrics = train(write(root / "data", SIZES, 15), root / "run")
    write(root / "new", SIZES, 20, seed=1)
    return root, root / "run/final.pth", metrics


@pytest.mark.parametrize(
    ("settings", "used"),
    [
        (dict(kind="rod"), set()),
        (dict(size=2), {"size"}),
        (dict(count=900), {"count"}),
        (dict(intensity=90), {"intensity"}),
    ],
)
def test_what_tells_the_classes_apart_is_used_and_nothing_else(tmp_path, settings, used):
    classes, options = {"a": {}, "b": settings}, {"model.cross_validation": False}
    train(write(tmp_path / "data", classes), tmp_path / "run", **options)
    model = tmp_path / "run/final.pth"
    chosen = set(Checkpoint.load(model).model["features"]) - {"box", "shape", "heading"}
    assert chosen == used or "count" in chosen & used  # which the others' spreads show too
    if not used:  # so later files may have any unit
        classes = {name: dict(given, size=1000) for name, given in classes.items()}
    found = apis.predict(model, write(tmp_path / "new", classes, 10, seed=1)).rows
    assert [row.label for row in found] == ["a"] * 10 + ["b"] * 10


def test_the_options_override_the_choice_of_size(tmp_path):
    def chosen(name, settings, keep_size):
        options = {"auto.keep_size": keep_size, "model.cross_validation": False}
        train(write(tmp_path / name, {"a": {}, "b": settings}), tmp_path / f"{name}_run", **options)
        return Checkpoint.load(tmp_path / f"{name}_run/final.pth").model["features"]

    assert "size" not in chosen("sizes", dict(size=2), False)
    assert "size" in chosen("shapes", dict(kind="rod"), True)


def test_an_input_that_a_file_lacks_is_not_chosen(tmp_path):
    root = write(tmp_path / "data", {"a": {}, "b": dict(intensity=90)})
    io.write(root / "a/bare.ply", shape("ball", np.random.default_rng(5)))
    train(root, tmp_path / "run", **{"model.cross_validation": False})
    assert "intensity" not in Checkpoint.load(tmp_path / "run/final.pth").model["features"]


def test_unknown_objects_are_flagged_and_every_probability_is_written(by_size, tmp_path):
    root, model, metrics = by_size
    assert (
        metrics["accuracy"] == metrics["forest/accuracy"] == 100 and "network/accuracy" in metrics
    )
    write(tmp_path / "odd", {"disc": dict(kind="disc"), "huge": dict(size=30)}, 5)
    command = ["predict", model, root / "new", tmp_path / "odd", "--out", tmp_path / "p.csv"]
    assert main([*map(str, command), "--probabilities"]) == 0
    table = rows(tmp_path / "p.csv")
    names = [f"probability_{name}" for name in sorted(SIZES)]
    assert list(table[0]) == ["file", "label", "score", "unknown", *names]
    flags = [int(row["unknown"]) for row in table]
    assert sum(flags[:60]) <= 9 and flags[60:] == [1] * 10
    for row in table:
        assert row["score"] == row[f"probability_{row['label']}"]
        assert sum(float(row[name]) for name in names) == pytest.approx(1, abs=1e-3)
    assert np.mean([float(row["score"]) for row in table[:60]]) > 0.9


def test_the_onnx_file_gives_the_scores_and_flags_of_predict(by_size, tmp_path):
    _, model, _ = by_size
    exported = apis.export(model, tmp_path / "m.onnx")
    assert exported.channels == {"size": 1} and "before scaling" in exported.preprocessing[-1]
    session, rng = onnxruntime.InferenceSession(exported.path), np.random.default_rng(3)
    for size, kind in [(1, "ball"), (1.5, "ball"), (2, "ball"), (1, "rod"), (9, "disc")]:
        points = size * shape(kind, rng, 64)
        io.write(tmp_path / "one.npy", points)
        (row,) = apis.predict(model, tmp_path / "one.npy", probabilities=True).rows
        points -= points.mean(axis=0)
        radius = np.linalg.norm(points, axis=1).max()
        inputs = np.c_[points / radius, np.full(64, radius)][None].astype(np.float32)
        logits, unknown = session.run(["logits", "unknown"], {"points": inputs})
        np.testing.assert_allclose(softmax(logits[0]), [*row.probabilities.values()], atol=2e-4)
        assert (unknown[0] > 0) == row.unknown


def test_a_run_that_is_stopped_in_a_fold_or_after_them_resumes_exactly(
    by_size, tmp_path, monkeypatch
):
    root, original, stops = by_size[0], TrainLoop.run_iter, ["held_out1", "scratch"]

    def run_iter(loop, *step):
        if stops and (loop.runner.stage.place.name, loop.epoch) == (stops[0], 1):
            stops.pop(0)
            raise KeyboardInterrupt
        original(loop, *step)

    monkeypatch.setattr(TrainLoop, "run_iter", run_iter)
    options = dict(
        data=root / "data",
        work_dir=tmp_path,
        cfg_options=QUICK | {"default_hooks.checkpoint.interval": 1},
    )
    for resume in (False, True):
        with pytest.raises(KeyboardInterrupt):
            apis.train(RECIPE, resume=resume, **options)
    apis.train(RECIPE, resume=True, **options)
    assert_same_run(tmp_path, root / "run")


def test_explore_picks_rare_kinds_and_finds_the_odd_file(by_size, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "s", {"ball": {}}, 60)
    write(tmp_path / "s", {"rod": dict(kind="rod"), "=disc<b>": dict(kind="disc", size=3)}, 7)
    write(tmp_path / "s", {"odd": dict(kind="rod", size=20)}, 1)
    stored = Checkpoint.load(by_size[1])
    weights = {key: value for key, value in stored.state_dict.items() if key.startswith("backbone")}
    steps = [step for step in stored.preprocessing if step["type"] != "Measure"]
    Checkpoint({"backbone": stored.model["backbone"]}, weights, steps).save(tmp_path / "e.pth")
    for _ in range(2):  # it replaces its own output
        assert main(["explore", "e.pth", "s", "--count", "5", "--clusters", "4"]) == 0
    table = rows(tmp_path / "explore.csv")
    assert list(table[0]) == ["file", "cluster", "oddness", "to_label"] and len(table) == 75
    picked = {row["file"].split("/")[-2] for row in table if row["to_label"]}
    assert picked == {"ball", "rod", "=disc<b>", "odd"}
    assert max(table, key=lambda row: float(row["oddness"]))["file"].endswith("odd0.ply")
    assert "Label these next" in (tmp_path / "explore.html").read_text(encoding="utf-8")
    (tmp_path / "explore.html").write_text("mine")
    with pytest.raises(PcsslError, match="overwrite"):
        apis.explore("e.pth", "s", "explore.csv")


def test_explore_with_a_classifier_finds_wrong_labels_and_asks_for_the_doubtful(by_size, tmp_path):
    root, model, _ = by_size
    data = shutil.copytree(root / "new", tmp_path / "s")
    (data / "rod/rod3.ply").rename(data / "small/rod3.ply")
    write(data, {"sure": {}}, 30, seed=2)
    write(data, {"disc": dict(kind="disc")}, 10, seed=2)
    found = apis.explore(model, data, tmp_path / "x.csv", count=1)
    assert found.mislabelled == [(data / "small/rod3.ply").as_posix()]
    assert "/disc/" in found.to_label[0]
    wrong = [row for row in rows(tmp_path / "x.csv") if row["suggested"]]
    assert [(row["given"], row["suggested"], row["predicted"]) for row in wrong] == [
        ("small", "rod", "rod")
    ]


@pytest.mark.parametrize("count", [1, 2])
def test_explore_takes_a_folder_of_one_or_two_files(by_size, tmp_path, count):
    found = apis.explore(by_size[1], write(tmp_path / "s", {"x": {}}, count), tmp_path / "x.csv")
    assert len(found.rows) == len(found.to_label) == count


def test_clouds_of_any_sizes_and_an_average_of_the_weights_work_with_the_forest(tmp_path):
    options = {key: value for key, value in QUICK.items() if key != "auto.points"}
    options |= {"preprocessing": [dict(type="NormalizeToUnitBall")]}
    options |= {"custom_hooks": [dict(type="EMAHook", momentum=0.5)]}
    data = write(tmp_path / "data", {"a": {}, "b": dict(kind="rod")}, 6)
    assert (
        apis.train(RECIPE, data=data, work_dir=tmp_path / "run", cfg_options=options)["accuracy"]
        == 100
    )


def test_results_in_the_folder_are_taken_neither_for_labels_nor_for_clouds(by_size, tmp_path):
    data = write(tmp_path / "s", SIZES, 3)
    first, second = (apis.explore(by_size[1], data, data / "x.csv").rows for _ in range(2))
    assert first == second
    apis.predict(by_size[1], data, tmp_path / "p.csv", probabilities=True)
    shutil.copy(tmp_path / "p.csv", data)
    contents = find_clouds(data)
    assert len(contents.clouds) == 9 and not contents.sheets


def test_objects_that_lie_any_way_are_matched_also_by_the_onnx_file(tmp_path):
    kinds = {kind: dict(kind=kind) for kind in ("ball", "disc", "rod")}
    metrics = train(
        write(tmp_path / "data", kinds, 10), tmp_path / "run", **{"auto.orientation": "any"}
    )
    assert metrics["templates/accuracy"] == metrics["accuracy"] == 100
    model, disc = tmp_path / "run/final.pth", shape("disc", np.random.default_rng(9), 64)
    for seed in range(3):
        io.write(tmp_path / f"new/{seed}.npy", Rotation.random(rng=seed).apply(disc))
    found = apis.predict(model, tmp_path / "new").rows
    assert {row.label for row in found} == {"disc"} and np.ptp([row.score for row in found]) < 1e-3
    assert apis.export(model, tmp_path / "m.onnx").path.is_file()  # which compares the outputs
