"""regression/folder, from a folder of rods to scores, predictions and ONNX."""

import runpy
import shutil

import numpy as np
import pytest
from onnxruntime import InferenceSession
from scans import rows
from sklearn.dummy import DummyRegressor
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from support import ROOT, SMALL_BACKBONE, read

from pcssl import apis, io
from pcssl.checkpoint import Checkpoint
from pcssl.datasets.transforms import Preprocessing
from pcssl.errors import PcsslError

write_rods = runpy.run_path(str(ROOT / "benchmarks/rods.py"))["write_rods"]
SHORT = {"train_cfg.max_epochs": 6, "default_hooks.statistics.steps": 4, "amp": "off"}
FROM_SCRATCH = SHORT | {"auto.points": 64}
FROM_SCRATCH |= {f"model.backbone.{key}": value for key, value in SMALL_BACKBONE.items()}
ORACLES = {"MAE": mean_absolute_error, "RMSE": root_mean_squared_error, "R2": r2_score}


def write_values(folder, values, column="value"):
    lines = [f"rod{number}.ply,{value}\n" for number, value in enumerate(values)]
    (folder / "labels.csv").write_text("".join([f"file,{column}\n", *lines]))


def values_of(run, split):
    return {r["file"]: float(r["label"]) for r in rows(run / "split.csv") if r["split"] == split}


@pytest.fixture(scope="module")
def rods(tmp_path_factory):
    """Their values lie around a million, and differ by about a hundred."""
    folder = tmp_path_factory.mktemp("regression") / "rods"
    write_values(folder, 1e6 + 100 * write_rods(folder, 60, seed=2, points=64))
    return folder


@pytest.fixture(scope="module")
def run(rods, tiny_run):
    folder, encoder = rods.with_name("run"), tiny_run / "final.pth"
    apis.train(
        "regression/folder", data=rods, work_dir=folder, pretrained=encoder, cfg_options=SHORT
    )
    return folder


def test_the_scores_are_scikit_learns_for_the_predicted_values(rods, run):
    metrics, train, test = (
        read(run / "metrics.json"),
        *(values_of(run, s) for s in ("train", "test")),
    )
    files, truth = [rods / name for name in test], list(test.values())
    predictions = {
        prefix: [row.value for row in apis.predict(run / stage / "final.pth", files).rows]
        for prefix, stage in (("", "main"), ("scratch/", "scratch"))
    }
    predictions["baseline/"] = (
        DummyRegressor().fit(list(train), list(train.values())).predict(truth)
    )
    expected = {
        prefix + key: oracle(truth, predicted)
        for prefix, predicted in predictions.items()
        for key, oracle in ORACLES.items()
    }
    assert metrics == pytest.approx(expected, rel=1e-4, abs=1e-4)

    tested = apis.test("regression/folder", run / "final.pth", data=rods, work_dir=run / "tested")
    assert tested == {key: metrics[key] for key in metrics if not key.startswith("scratch/")}
    report = (run / "report.html").read_text("utf-8")
    assert f"MAE {metrics['MAE']:.1f} against {metrics['scratch/MAE']:.1f} from scratch" in report
    assert "Predicted against true" in report
    assert "Predicted against true" in (run / "tested/report.html").read_text("utf-8")


def test_the_size_is_kept_though_the_encoder_ignored_it(rods, run, tiny_run):
    rod = io.read(rods / "rod0.ply").points
    io.write(run / "small.ply", rod / 2)
    files = [rods / "rod0.ply", run / "small.ply"]
    ignoring, keeping = (apis.load_encoder(f / "final.pth").embed(files) for f in (tiny_run, run))
    np.testing.assert_allclose(*ignoring, atol=1e-3)
    assert (keeping[0] - keeping[1]).abs().max() > 0.05


def test_onnx_gives_the_values_that_predict_writes(rods, run):
    final, files = run / "final.pth", [rods / f"rod{number}.ply" for number in range(4)]
    apis.predict(final, files, run / "values.csv")
    assert (run / "values.csv").read_text().startswith("file,value\n")
    apis.export(final, run / "model.onnx")
    scaling = Preprocessing(Checkpoint.load(final).preprocessing).transforms[-2]
    points = np.stack([scaling(io.read(file), None).points for file in files]).astype(np.float32)
    (values,) = InferenceSession(run / "model.onnx").run(["value"], {"points": points})
    written = [float(row["value"]) for row in rows(run / "values.csv")]
    np.testing.assert_allclose(values, written, rtol=0, atol=1e-3)


def test_predictions_among_the_data_are_neither_clouds_nor_truth(rods, run, tmp_path):
    new, final = tmp_path / "new", run / "final.pth"
    write_rods(new, 3, seed=3, points=64)
    (new / "labels.csv").unlink()
    for _ in range(2):
        assert len(apis.predict(final, new, new / "values.csv").rows) == 3
    shutil.copy(new / "values.csv", new / "labels.csv")
    for data in (new, new / "values.csv"):
        with pytest.raises(PcsslError, match="pcssl's own predictions"):
            apis.test("regression/folder", final, data=data, work_dir=tmp_path / "tested")


def test_tiny_values_are_learned_and_the_epoch_of_the_lowest_error_is_kept(tmp_path, no_report):
    rods, run = tmp_path / "rods", tmp_path / "run"
    write_values(rods, 1e-4 * write_rods(rods, 100, seed=4, points=64), column="label")
    options = FROM_SCRATCH | {"train_cfg.max_epochs": 15, "splits.train": "fit"}
    options |= {"optim_wrapper.optimizer.lr": 2e-2, "evaluation.select_on": "val"}
    metrics = apis.train("regression/folder", data=rods, work_dir=run, cfg_options=options)
    assert metrics["MAE"] < metrics["baseline/MAE"] / 2
    on_val = apis.test(
        "regression/folder",
        run / "final.pth",
        data=rods,
        work_dir=tmp_path / "tested",
        cfg_options={"splits.test": "val"},
    )
    errors = [error for _, error in read(run / "scratch/history.json")["val"]]
    assert on_val["MAE"] == pytest.approx(min(errors), rel=1e-4)


def test_values_that_are_all_equal_are_refused(tmp_path):
    write_rods(rods := tmp_path / "rods", 10, seed=5, points=64)
    write_values(rods, [2.5] * 10)
    with pytest.raises(PcsslError, match=r"Every value in the train split is 2\.5"):
        apis.train("regression/folder", data=rods, work_dir=tmp_path / "run")
