import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress

import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.hooks import Hook
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support import ROOT, SMALL_BACKBONE, TINY, assert_same_tensors, python, read, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pcssl
from pcssl.apis import train
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import ProceduralShapes
from pcssl.engine import MuonAdamW, TrainLoop
from pcssl.engine.optim.amp import MixedPrecisionOptimWrapper
from pcssl.models import Encoder
from pcssl.models.tasks import Task
from pcssl.registry import HOOKS, MODELS


@MODELS.register_module()
class PredictHeight(Task):
    """A whole method, which also notes what the loop gives it."""

    notes = []  # noqa: RUF012

    def __init__(self, backbone, scale=1.0, up_axis="z"):
        super().__init__(backbone, up_axis=up_axis)
        self.head, self.scale = (
            self.build_head(dict(type="MLPProjector", hidden_width=8), out_width=1),
            scale,
        )

    def loss(self, batch, generator):
        start = {key: value.clone() for key, value in self.backbone.state_dict().items()}
        prediction = self.head(self.backbone(self.augment(batch, generator)).pooled)
        self.notes.append(
            dict(
                progress=self.progress,
                labels=(batch.labels, batch.point_labels, batch.channels),
                dtype=prediction.dtype,
                weights=start,
            )
        )
        return {"loss": self.scale * self.head.loss(prediction, batch.dense()[..., 2:].amax(dim=1))}

    def after_step(self):
        self.notes[-1]["stepped"] = True


@pytest.fixture
def simple(no_report):
    """Overrides that turn the tiny config into one stage of `PredictHeight`."""
    PredictHeight.notes.clear()
    return {
        "stages": {},
        "model": dict(type="PredictHeight", backbone=SMALL_BACKBONE),
        "train_cfg.max_epochs": 2,
    }


def test_a_run_folder_explains_itself(tiny_run):
    record = read(tiny_run / "run.json")
    assert record["seeds"] == [0] and record["versions"]["torch"] in torch.__version__
    assert Config.fromfile(tiny_run / "config.py").model.backbone.width == 16
    assert set(read(tiny_run / "metrics.json")) == {
        f"{probe}/{key}"
        for probe in ("linear", "knn")
        for key in ("accuracy", "untrained_accuracy")
    }
    assert_same_tensors(weights(tiny_run / "final.pth"), weights(tiny_run / "stage2" / "final.pth"))
    log = (tiny_run / "run.log").read_text()
    assert "stage2: epoch 3/3" in log and "\x1b" not in log
    scalars = (
        EventAccumulator(str(next(tiny_run.glob("stage1/*/vis_data")))).Reload().Tags()["scalars"]
    )
    assert {"loss", "lr", "features/effective_rank"} <= set(scalars)


def test_the_report_stands_alone_and_begins_with_the_scores(tiny_run):
    page = (tiny_run / "report.html").read_text()
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Scores",
        "What stage I draws",
        "Training",
        "Features before and after",
        "Clouds and their pictures",
        "Nearest neighbours",
        "The run",
    ]
    assert set(re.findall(r'(?:src|href)="([^,"]*)', page)) == {"data:image/png;base64"}
    metrics = read(tiny_run / "metrics.json")
    trained, untrained = metrics["linear/accuracy"], metrics["linear/untrained_accuracy"]
    assert f"<strong>{trained:.1f}</strong></td><td>untrained {untrained:.1f}" in page


def test_the_test_tool_reproduces_the_metrics(tiny_run, tmp_path):
    result = python("tools/test.py", TINY, tiny_run / "final.pth", "--work-dir", tmp_path)
    assert result.returncode == 0, result.stderr
    assert read(tmp_path / "metrics.json") == read(tiny_run / "metrics.json")


def save_arrays(folder, labelled=True, classes=None):
    splits = {}
    for split in ("train", "test") if labelled else ("train",):
        dataset = ProceduralShapes(
            96, 96, 64, split=split, preprocessing=[dict(type="NormalizeToUnitBall")]
        )
        splits[split] = dict(
            points=np.stack([sample.cloud.points for sample in dataset]).astype(np.float16)
        )
        if labelled:
            splits[split] |= dict(labels=dataset.labels, classes=classes or dataset.classes)
        np.savez(folder / f"{split}.npz", **splits[split])
    return splits, {"dataset": dict(type="ArrayDataset", root=str(folder))}


def test_the_linear_score_is_scikit_learns_on_the_stored_points(tmp_path, simple):
    splits, options = save_arrays(tmp_path)
    metrics = train(TINY, work_dir=tmp_path / "run", cfg_options=simple | options)
    encoder = pcssl.load_encoder(tmp_path / "run" / "final.pth")
    fit, scored = (
        encoder(torch.from_numpy(split["points"])).detach().numpy() for split in splits.values()
    )
    probe = make_pipeline(StandardScaler(), SVC(kernel="linear", C=0.01)).fit(
        fit, splits["train"]["labels"]
    )
    assert metrics["linear/accuracy"] == pytest.approx(
        100 * probe.score(scored, splits["test"]["labels"])
    )


def test_data_without_labels_trains_and_reports(tmp_path):
    _, options = save_arrays(tmp_path, labelled=False)
    options |= {f"stages.stage{number}.train_cfg.max_epochs": 1 for number in (1, 2)}
    assert train(TINY, work_dir=tmp_path / "run", cfg_options=options) == {}
    assert "Nothing was scored" in (tmp_path / "run" / "report.html").read_text()


def test_users_names_stay_text_in_the_report(tmp_path):
    _, options = save_arrays(tmp_path, classes=[f"$\\broken{{{number}$" for number in range(12)])
    config = tmp_path / "<script>.py"
    config.write_text(TINY.read_text())
    options |= {
        "stages": {},
        "model": dict(type="PredictHeight", backbone=SMALL_BACKBONE),
        "train_cfg.max_epochs": 1,
    }
    train(config, work_dir=tmp_path / "run", cfg_options=options)
    page = (tmp_path / "run" / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_a_task_gets_progress_and_no_labels_and_the_control_is_its_starting_point(tmp_path, simple):
    train(TINY, work_dir=tmp_path, cfg_options=simple)
    notes = PredictHeight.notes
    assert [note["progress"] for note in notes] == [step / 6 for step in range(6)]
    assert all(note["labels"] == (None, None, {}) and note["stepped"] for note in notes)
    control = Encoder(Checkpoint.load(tmp_path / "final.pth"), trained=False)
    assert_same_tensors(control.backbone.state_dict(), notes[0]["weights"])


@pytest.mark.parametrize(
    ("amp", "dtype"), [("off", torch.float32), ("bf16", torch.bfloat16), ("fp16", torch.float16)]
)
def test_amp_sets_the_precision_of_training_only(tmp_path, simple, amp, dtype):
    train(TINY, work_dir=tmp_path, cfg_options=simple, amp=amp)
    assert {note["dtype"] for note in PredictHeight.notes} == {dtype}
    assert pcssl.load_encoder(tmp_path / "final.pth").embed(np.eye(3)).dtype == torch.float32


def test_seeds_give_mean_and_deviation_and_the_first_gives_the_model(tmp_path, simple):
    control = {
        "stages": dict(main={}, short=dict(train_cfg=dict(max_epochs=1))),
        "output_stage": "main",
    }
    metrics = train(TINY, work_dir=tmp_path, cfg_options=simple | control, seeds=[5, 3, 4])
    for stage, prefix in (("main", ""), ("short", "short/")):
        scores = [
            read(tmp_path / f"seed{seed}" / stage / "metrics.json")["knn/accuracy"]
            for seed in (5, 3, 4)
        ]
        assert metrics[f"{prefix}knn/accuracy"] == pytest.approx(np.mean(scores))
        assert metrics[f"{prefix}knn/accuracy/std"] == pytest.approx(np.std(scores, ddof=1))
    final = weights(tmp_path / "final.pth")
    assert_same_tensors(final, weights(tmp_path / "seed5" / "main" / "final.pth"))
    assert not final["head.out.weight"].equal(
        weights(tmp_path / "seed3" / "main" / "final.pth")["head.out.weight"]
    )


def test_pretrained_brings_architecture_and_weights_and_the_recipe_its_free_settings(
    tiny_run, tmp_path, simple
):
    simple["model"]["backbone"] = {
        **SMALL_BACKBONE,
        "num_patches": 5,
        "class_token": False,
    }
    train(TINY, work_dir=tmp_path, cfg_options=simple, pretrained=tiny_run / "final.pth")
    stored = Checkpoint.load(tiny_run / "final.pth").part("backbone")
    assert_same_tensors(
        PredictHeight.notes[0]["weights"],
        {key: value for key, value in stored.items() if "class_" not in key},
    )
    encoder = pcssl.load_encoder(tmp_path / "final.pth")
    assert (encoder.width, encoder.backbone.num_patches) == (32, 5)


@HOOKS.register_module()
class FlattenFeatures(Hook):
    def after_train_iter(self, runner, **kwargs):
        runner.task.backbone.norm.weight.data.zero_()


@pytest.mark.parametrize("hooks", [[], [dict(type="FlattenFeatures")]])
def test_only_collapse_brings_a_warning(tmp_path, simple, log, hooks):
    train(TINY, work_dir=tmp_path, cfg_options=simple | {"custom_hooks": hooks, "evaluation": None})
    assert ("collapsed" in log.text) == bool(hooks)


def test_the_learning_rate_warms_up_and_falls_to_zero_over_any_length(
    tmp_path, simple, monkeypatch
):
    rates, original = [], TrainLoop.run_iter

    def noting(loop, *args):
        rates.append(loop.runner.optim_wrapper.get_lr()["lr"][0])
        original(loop, *args)

    monkeypatch.setattr(TrainLoop, "run_iter", noting)
    options = {
        "train_cfg.max_epochs": 4,
        "param_scheduler.0.end": 4,
        "optim_wrapper.optimizer.lr": 1e-3,
    }
    train(TINY, work_dir=tmp_path, cfg_options=simple | options)
    steps = np.arange(12)
    expected = 1e-3 * np.interp(steps, [0, 3], [0.02, 1]) * (1 + np.cos(np.pi * steps / 12)) / 2
    np.testing.assert_allclose(rates, expected, rtol=1e-6)


@pytest.mark.parametrize("amp", ["off", "bf16"])
def test_muon_agrees_with_torchs_optimisers(amp):
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in ((32, 20), (20, 32), (32,), (32, 3))]
    ours, theirs = ([start.clone().requires_grad_() for start in starts] for _ in range(2))
    optimizers = [
        MixedPrecisionOptimWrapper(MuonAdamW(ours, lr=0.01, weight_decay=0.1), amp),
        torch.optim.Muon(
            theirs[:2], lr=0.01, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW(theirs[2:], lr=0.01, weight_decay=0),
    ]
    for _ in range(4):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for start, own, other in zip(starts, ours, theirs, strict=True):
        assert (own - other).norm() < 0.03 * (
            other - start
        ).norm()  # torch's Muon rounds to bfloat16


def test_a_terminal_shows_a_bar_and_a_dry_run_keeps_nothing(tmp_path):
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, ROOT / "tools" / "train.py", TINY, "--dry-run"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(reader, 4096):
                shown += chunk
    assert process.returncode == 0, shown
    assert re.search(rb"stage2: +\d+%\|.*\d/3 \[\d\d:\d\d<", shown)
    assert not list(tmp_path.iterdir())
