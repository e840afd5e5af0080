import json

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import InferenceSession
from scans import save_classifier
from support import EVERY_BACKBONE, ROOT, assert_agrees

import pcssl
from pcssl import apis
from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.models.tasks import Classification, load_task

VARYING = ("transformer", "pointnet", "dgcnn", "rgcnn", "simpleview", "mvcnn")


@pytest.mark.parametrize(
    "name", [*VARYING, "pointnet2", "pointnext", "pointmlp", "pointcnn", "mvtn", "p2p"]
)
def test_onnxruntime_agrees_with_pytorch_at_every_size_that_may_vary(tmp_path, name):
    path = save_classifier(tmp_path / "m.pth", EVERY_BACKBONE[name])
    result = apis.export(path, tmp_path / "m.onnx")
    assert (result.least_points is not None) == (name in VARYING)
    onnx.checker.check_model(result.path)
    assert str(ROOT).encode() not in result.path.read_bytes()
    session, task = (
        InferenceSession(result.path),
        load_task(Checkpoint.load(path), "", Classification),
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["a", "b", "c"]
    rng = torch.Generator().manual_seed(0)
    for points in (result.least_points, 40, 200) if name in VARYING else (64,):
        for batch in (1, 7):
            clouds = torch.rand(batch, points, 3, generator=rng) - 0.5
            if name != "dgcnn":  # on a grid, distances tie and points repeat
                clouds[0] = (clouds[0] * 4).round() / 4
            logits, embedding = session.run(["logits", "embedding"], {"points": clouds.numpy()})
            expected = pcssl.load_encoder(path)(clouds)
            assert_agrees(torch.from_numpy(embedding), expected)
            assert_agrees(torch.from_numpy(logits), task.head(expected))


def test_an_encoder_exports_without_its_teacher(tmp_path, tiny_run):
    result = apis.export(tiny_run / "final.pth", tmp_path / "m.onnx")
    clouds = np.random.default_rng(0).uniform(-1, 1, (3, 50, 3)).astype(np.float32)
    (embedding,) = InferenceSession(result.path).run(None, {"points": clouds})
    encoder = pcssl.load_encoder(tiny_run / "final.pth")
    assert_agrees(torch.from_numpy(embedding), encoder(torch.from_numpy(clouds)))
    assert "Draw 64 points" in str(result) and not result.classes


def test_channels_and_the_frame_are_stated_and_a_wrong_graph_is_not_written(tmp_path, monkeypatch):
    backbone = EVERY_BACKBONE["pointnet"] | dict(t_nets=False, channels=dict(color=3))
    path = save_classifier(tmp_path / "m.pth", backbone, up_axis="y")
    said = str(apis.export(path, tmp_path / "m.onnx"))
    assert "[batch, points, 6]" in said and "(x, z, -y)" in said and "from 0 to 1" in said
    run = InferenceSession.run
    monkeypatch.setattr(InferenceSession, "run", lambda *args: [1.01 * x for x in run(*args)])
    with pytest.raises(PcsslError, match="nothing was written"):
        apis.export(path, tmp_path / "wrong.onnx")
    assert not (tmp_path / "wrong.onnx").exists()
