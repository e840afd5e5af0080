"""The examples of the heads and losses, and the page on adding a backbone, run as written."""

import doctest
import re
import shlex

import pytest
import torch
from onnxruntime import InferenceSession
from support import ROOT, assert_agrees

from pcssl import cli
from pcssl.checkpoint import Checkpoint
from pcssl.models import heads, losses
from pcssl.models.tasks import Classification, load_task
from pcssl.registry import MODELS
from pcssl.structures import PointBatch

SMALL_DATA = ["dataset.train_size=160", "dataset.test_size=40"]
STANDALONE = [
    *(getattr(losses, name) for name in losses.__all__),
    heads.ClassifierHead,
    heads.CoarseToFineDecoder,
    heads.FoldingDecoder,
    heads.MLPProjector,
    heads.PatchDecoder,
]


@pytest.mark.parametrize("cls", STANDALONE)
def test_a_docstring_example_prints_what_it_shows(cls):
    (example,) = doctest.DocTestFinder(recurse=False).find(cls, extraglobs={"torch": torch})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_manuals_backbone_is_pretrained_fine_tuned_and_exported(
    tmp_path, monkeypatch, request, no_report
):
    page = (ROOT / "docs/adding-a-backbone.md").read_text("utf-8")
    blocks = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", page))
    (tmp_path / "my_backbones.py").write_text(blocks["python"], "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: MODELS.module_dict.pop("DeepSets", None))

    for command in blocks["bash"].splitlines():
        arguments = shlex.split(command)[1:]
        if arguments[0] == "train":
            arguments += ["--cfg-options", "train_cfg.max_epochs=1", *SMALL_DATA]
        assert cli.main(arguments) == 0

    task = load_task(Checkpoint.load("tuned/final.pth"), "tuned", Classification)
    assert type(task.backbone).__name__ == "DeepSets"
    clouds = torch.rand(3, 17, 3)
    (logits,) = InferenceSession("classifier.onnx").run(["logits"], {"points": clouds.numpy()})
    expected = task.head(task.backbone(PointBatch.from_dense(clouds)).pooled)
    assert_agrees(torch.from_numpy(logits), expected)
