from statistics import fmean

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from shapes import sphere
from sklearn.svm import SVC
from support import CLASSIFY, SEGMENT, TINY, read, refusal

import pcssl
from pcssl import apis, io
from pcssl.cli import main
from pcssl.datasets import ProceduralShapes
from pcssl.datasets.transforms.corruptions import KINDS, Corruption
from pcssl.evaluation import FewShotProbe
from pcssl.structures import PointCloud
from pcssl.visualization.robustness_panel import robustness_figure

BALL = np.r_[sphere(2000), -sphere(2000)]
CLOUD = PointCloud(5 * BALL + 100, {"normal": BALL, "row": np.arange(4000)})


def corrupt(kind, strength, count=4000):
    return Corruption(kind, strength)(CLOUD, "name", count)


def test_each_corruption_has_the_strength_that_it_names():
    assert (corrupt("noise", 0.02).points - CLOUD.points).std() == pytest.approx(0.1, rel=0.03)
    radii = np.linalg.norm(corrupt("outliers", 0.25).points - 100, axis=1) / 5
    inside = radii[radii < 1 - 1e-9]
    assert len(inside) == 1000 and (inside**3).mean() == pytest.approx(0.5, abs=0.03)
    assert len(corrupt("dropout", 0.75)) == 1000 and len(corrupt("dropout", 0.75, 400)) == 100
    assert len(corrupt("dropout", 0.75, None)) == 4000 and len(corrupt("occlusion", 1)) == 1
    is_kept = np.isin(np.arange(4000), corrupt("occlusion", 0.25).fields["row"])
    assert is_kept.sum() == 3000
    assert SVC(kernel="linear", C=100).fit(BALL, is_kept).score(BALL, is_kept) > 0.995
    turned = corrupt("rotation", 45)
    turn, error = Rotation.align_vectors((turned.points - 100) / 5, BALL)
    assert np.degrees(turn.magnitude()) == pytest.approx(45) and error < 1e-4
    np.testing.assert_allclose(turned.fields["normal"], turn.apply(BALL), atol=1e-9)


def test_a_classifier_scores_what_predict_says_of_the_corrupted_files(tmp_path):
    options = {"evaluation.robustness": dict(occlusion=[0.5], noise=[0.3, 0.1])}
    metrics = apis.train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=options)
    assert "Robustness" in (tmp_path / "run/report.html").read_text()
    noise = [metrics[f"robustness/noise/{strength}/accuracy"] for strength in (0.1, 0.3)]
    assert metrics["robustness/noise/accuracy"] == fmean(noise)
    hidden = metrics["robustness/occlusion/0.5/accuracy"]
    assert metrics["robustness/accuracy"] == fmean([fmean(noise), hidden])
    settings = read(tmp_path / "run/run.json")["config"]["dataset"]
    data = ProceduralShapes(split="test", **{k: v for k, v in settings.items() if k != "type"})
    for index, name in enumerate(data.ids):
        damaged = Corruption("occlusion", 0.5)(data[index].cloud, name, 64)
        io.write(tmp_path / f"files/{index:03}.ply", damaged.points)
    rows = apis.predict(tmp_path / "run/final.pth", tmp_path / "files").rows
    assert hidden == pytest.approx(100 * np.mean([row.label for row in rows] == data.class_names()))


def test_probes_are_scored_beside_their_control_and_their_clean_scores_stay(tiny_run, tmp_path):
    args = "test", TINY, tiny_run / "final.pth", "--robustness", "--work-dir", tmp_path
    assert main(list(map(str, args))) == 0
    metrics, clean = read(tmp_path / "metrics.json"), read(tiny_run / "metrics.json")
    for key in ("linear/accuracy", "linear/untrained_accuracy", "knn/accuracy"):
        assert metrics[key] == clean[key]
        found = [metrics[f"robustness/{k}/{s:g}/{key}"] for k in KINDS for s in KINDS[k].strengths]
        assert len(set(found)) > 1 and metrics[f"robustness/{key}"] == pytest.approx(fmean(found))
    page = (tmp_path / "report.html").read_text()
    assert 'alt="Robustness"' in page and "robustness/noise/0.01" not in page
    assert "robustness/noise/linear/accuracy" in pcssl.apis.compare(tmp_path).table()


def test_versions_that_share_a_fit_get_the_answers_that_each_would_alone():
    rng, labels = np.random.default_rng(0), np.arange(60) % 4
    train, *tests = rng.normal(labels[:, None], 1, (3, 60, 5))
    probe = FewShotProbe(ways=3, shots=4, episodes=3)
    alone = [probe.right(train, labels, test, labels).tolist() for test in tests]
    assert probe.right(train, labels, np.stack(tests), labels).tolist() == alone


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("nois=True", "Did you mean 'noise'"),
        ("noise=0.1", "lists of numbers"),
        ("dropout=[50]", "up to 1"),
        ("rotation=[0]", "above 0"),
    ],
)
def test_a_wrong_setting_is_named(tiny_run, tmp_path, capsys, setting, message):
    args = TINY, tiny_run / "final.pth", "--work-dir", tmp_path, "--cfg-options"
    assert message in refusal(capsys, "test", *args, f"evaluation.robustness.{setting}")


@pytest.mark.parametrize("args", [[SEGMENT], [CLASSIFY, "--cfg-options", "evaluation=None"]])
def test_a_run_without_such_scores_refuses_the_option(capsys, args):
    assert "--robustness is for" in refusal(capsys, "train", *args, "--robustness")


def test_the_plot_takes_cases_with_other_kinds_and_dashes_the_control():
    metrics = {"a/accuracy": 90, "a/scratch/accuracy": 80, "b/accuracy": 70}
    metrics |= {"a/robustness/noise/0.1/accuracy": 50, "a/robustness/noise/0.1/accuracy/std": 1}
    metrics |= {
        "a/scratch/robustness/noise/0.1/accuracy": 40,
        "b/robustness/rotation/5/accuracy": 3,
    }
    lines = [line for axes in robustness_figure(metrics).axes for line in axes.lines]
    drawn = [(list(line.get_ydata()), line.get_linestyle(), line.get_color()) for line in lines]
    assert drawn == [([90, 50], "-", "C0"), ([80, 40], "--", "C0"), ([70, 3], "-", "C1")]
