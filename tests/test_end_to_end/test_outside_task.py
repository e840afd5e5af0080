"""The example of docs/adding-a-task.md, as a package outside pcssl."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from onnxruntime import InferenceSession
from scans import rows
from scipy import stats
from support import ROOT, read

from pcssl import apis
from pcssl.cli import main
from pcssl.errors import PcsslError
from pcssl.registry import DATASETS, INFERENCERS, METRICS, MODELS, PANELS, PROTOCOLS

PAGE = (ROOT / "docs/adding-a-task.md").read_text("utf-8")
SMALL = {"dataset.size": 32, "train_cfg.max_epochs": 2, "default_hooks.statistics.steps": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cones")
    *module, config = re.findall(r"(?s)```python\n(.*?)```", PAGE)
    (folder / "cones.py").write_text("\n\n".join(module))
    (folder / "cones_config.py").write_text(config)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder
    del sys.modules["cones"]
    for registry in (DATASETS, INFERENCERS, METRICS, MODELS, PANELS, PROTOCOLS):
        for name, registered in list(registry.module_dict.items()):
            if registered.__module__ == "cones":
                del registry.module_dict[name]


@pytest.fixture(scope="module")
def metrics(folder, tiny_run):
    options = SMALL | {"evaluation.best_on_test": True}
    return apis.train(
        folder / "cones_config.py",
        work_dir=folder / "run",
        pretrained=tiny_run / "final.pth",
        cfg_options=options,
        seeds=[0, 1],
    )


def test_the_gain_of_an_error_is_how_far_it_fell(folder, metrics):
    stages = [
        [read(folder / f"run/seed{seed}/{stage}/metrics.json") for seed in (0, 1)]
        for stage in ("scratch", "main")
    ]
    for key in ("angle", "narrow"):
        control, model = ([scores[key] for scores in seeds] for seeds in stages)
        interval = stats.ttest_rel(control, model).confidence_interval()
        assert (metrics[f"{key}/gain/low"], metrics[f"{key}/gain/high"]) == pytest.approx(interval)
        assert metrics[f"{key}/gain"] == pytest.approx(np.mean(control) - np.mean(model))
    curve = read(folder / "run/seed0/main/history.json")["test"]
    assert stages[1][0]["best_epoch_on_test/angle"] == min(angle for _, angle in curve)


def test_the_report_has_the_direction_the_verdict_and_the_panel(folder, metrics):
    report = (folder / "run/report.html").read_text("utf-8")
    assert "angle (degrees, lower is better)" in report and "In percent" not in report
    assert f"angle {metrics['angle']:.1f} against {metrics['scratch/angle']:.1f} from" in report
    assert f"<td>{metrics['scratch/angle'] - metrics['angle']:+.1f}" in report
    assert "Errors by width" in report and "t-SNE" not in report


def test_the_pages_commands_test_predict_and_export(folder, metrics, monkeypatch):
    monkeypatch.chdir(folder)
    cones = DATASETS.build(dict(type="Cones", size=32, split="test"))
    Path("new_cones").mkdir()
    for row in range(32):
        np.save(f"new_cones/{row:02}.npy", cones.read(row).points)
    _, test, *others = (shlex.split(line) for line in re.findall(r"(?m)^pcssl (.*)", PAGE))
    assert main([*test, "--work-dir", "tested", "--cfg-options", "dataset.size=32"]) == 0
    assert [main(words) for words in others] == [0, 0]

    scores, trained = read(Path("tested/metrics.json")), read(Path("run/seed0/main/metrics.json"))
    assert scores == {key: trained[key] for key in ("angle", "narrow")}
    assert "Errors by width" in Path("tested/report.html").read_text("utf-8")

    predicted = np.array([row[1:] for row in apis.predict("run/final.pth", "new_cones").rows])
    written = [[float(row[axis]) for axis in "xyz"] for row in rows(Path("directions.csv"))]
    np.testing.assert_allclose(written, predicted, atol=0.0051)
    assert np.array_equal(written, np.round(written, 2))
    gaps = np.linalg.norm(predicted - cones.targets, axis=1)
    assert scores["narrow"] == pytest.approx(gaps[cones.fields["width"] < 0.3].mean(), abs=1e-3)

    points = cones.read(0).points - cones.read(0).points.mean(axis=0)
    points = (points / np.linalg.norm(points, axis=1).max()).astype(np.float32)
    session = InferenceSession("cones.onnx")
    direction, rise = session.run(["direction", "rise"], {"points": points[None]})
    np.testing.assert_allclose([*direction[0], *rise], predicted[0, [0, 1, 2, 2]], atol=1e-3)


def test_an_option_of_another_inferencer_is_refused(folder, metrics):
    with pytest.raises(PcsslError, match=r"takes only the options digits\. Leave out --min-score"):
        apis.predict(folder / "run/final.pth", folder, min_score=0.5)
