"""What earlier releases stored still opens. The files in stored/ are never written again."""

import json
import shutil
from zipfile import ZipFile

import numpy as np
import pytest
import torch
from support import ROOT, read, refusal, weights

import pcssl
from pcssl import apis

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(params=sorted((ROOT / "tests/stored").glob("v?")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return tmp_path / "stored"


def test_the_model_gives_the_embeddings_and_scores_that_it_gave(stored):
    with np.load("embeddings.npz") as archive:
        features = pcssl.load_encoder("final.pth").embed(archive["ids"].tolist())
        np.testing.assert_allclose(features, archive["embeddings"], atol=1e-5)
    assert apis.test("run/config.py", "final.pth") == read(stored / "metrics.json")
    classes = {path.stem for path in stored.glob("clouds/*")}
    assert {row.label for row in apis.predict("final.pth", ["clouds"]).rows} <= classes


def test_the_embeddings_are_searched(stored):
    for path in stored.glob("clouds/*"):
        best = apis.search("embeddings.npz", path, "final.pth")[0]
        assert best == (f"clouds/{path.name}", pytest.approx(1, abs=1e-5))


def test_the_run_resumes_to_the_weights_that_it_reached_then(stored, log):
    start = weights("run/scratch/resume.pth")
    apis.train("run/config.py", resume="run")
    assert "resuming after step 5 of 6" in log.text
    then, now = weights("final.pth"), weights("run/final.pth")
    # The gradient of a bias before a normalisation is all rounding, which varies by processor.
    for name in (name for name, each in then.items() if each.ndim == 2):
        assert (now[name] - then[name]).norm() < 0.02 * (then[name] - start[name]).norm()
    assert apis.compare("run").metrics[0].keys() == read(stored / "metrics.json").keys()


def newer_tensors(path):
    torch.save(torch.load(path, weights_only=True) | {"format_version": 99}, path)


def newer_json(path):
    path.write_text(json.dumps(read(path) | {"format_version": 99}))


def newer_archive(path):
    with ZipFile(path, "a") as archive:
        archive.comment = b'{"format_version": 99}'


@pytest.mark.parametrize(
    ("name", "change", "command"),
    [
        ("final.pth", newer_tensors, "embed final.pth clouds --out new.npz"),
        ("run/scratch/resume.pth", newer_tensors, "train run/config.py --resume run"),
        ("run/run.json", newer_json, "train run/config.py --resume run"),
        ("embeddings.npz", newer_archive, "search embeddings.npz a.npy --checkpoint final.pth"),
    ],
)
def test_a_newer_version_is_refused_and_left_alone(stored, capsys, name, change, command):
    change(stored / name)
    before = (stored / name).read_bytes()
    message = refusal(capsys, *command.split())
    assert f"{name} has format version 99" in message and "Upgrade pcssl" in message
    assert (stored / name).read_bytes() == before
