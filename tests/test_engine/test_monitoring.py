"""Validation during training, and kept checkpoints."""

import numpy as np
import pytest
from interruptions import train_in_pieces
from processes import on_ranks
from support import CLASSIFY, PLAIN, assert_same_run, assert_same_tensors, read, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pcssl import apis, load_encoder
from pcssl.apis import train
from pcssl.datasets import build_dataset
from pcssl.errors import PcsslError
from pcssl.evaluation import Protocol, Scores
from pcssl.registry import PROTOCOLS

FIT = {"splits.train": "fit", "dataset.train_size": 60, "train_cfg.max_epochs": 3}
FIT |= {"train_dataloader.batch_size": 16}
EMA = {"custom_hooks": [dict(type="EMAHook", momentum=0.3)]}


def keeping(**settings):
    return {"default_hooks.checkpoint": dict(type="CheckpointHook", **settings)}


def kept(folder):
    return sorted(path.stem for path in folder.glob("*_*.pth"))


def probing(**settings):
    splits = dict(train=dict(split="train"), test=dict(split="test"))
    probes = dict(knn=dict(type="KNNProbe", k=3))
    evaluation = dict(type="ProbeProtocol", probes=probes, **splits, **settings)
    return {"evaluation": evaluation, "dataset.train_size": 60, "train_dataloader.batch_size": 20}


@PROTOCOLS.register_module()
class WeightSizeProtocol(Protocol):
    """Lower is better, and no percentage."""

    def __init__(self, test, preprocessing):
        self.test = build_dataset(test, preprocessing)

    def score(self, checkpoint, source):
        size = checkpoint.state_dict["backbone.net.0.weight"].norm().item()
        return Scores({"error": size * 1e-6, "clouds": len(self.test)})


def test_validation_is_shown_everywhere_equals_a_test_on_val_and_changes_no_weight(
    tmp_path, log, monkeypatch
):
    plain, watched = tmp_path / "plain", tmp_path / "watched"
    with monkeypatch.context() as patch:
        patch.setattr("pcssl.engine.experiment.run.report_run", lambda *args: None)
        expected = train(CLASSIFY, work_dir=plain, cfg_options=FIT | EMA)
    options = FIT | EMA | keeping(interval=2) | {"evaluation.interval": 2}
    assert train(CLASSIFY, work_dir=watched, cfg_options=options) == expected
    assert_same_tensors(weights(plain / "final.pth"), weights(watched / "final.pth"))

    curve = read(watched / "scratch/history.json")["val/accuracy"]
    assert [step for step, _ in curve] == [6, 9]
    for (_, score), epoch in zip(curve, (2, 3), strict=True):
        tested = apis.test(
            CLASSIFY,
            watched / f"scratch/epoch_{epoch}.pth",
            work_dir=tmp_path / f"test{epoch}",
            cfg_options=FIT | {"splits.test": "val", "evaluation.interval": 2},
        )
        assert tested["accuracy"] == score
        assert f"epoch {epoch}/3, on val: accuracy {score:.4g}" in log.text
    events = EventAccumulator(str(next(watched.rglob("events.*")))).Reload()
    assert np.allclose([[e.step, e.value] for e in events.Scalars("val/accuracy")], curve)
    assert "Scores during training" in (watched / "report.html").read_text()


def test_validation_on_trained_labels_is_refused_and_test_is_watched_by_choice(
    tmp_path, log, no_report
):
    options = {"evaluation.interval": 1, "dataset.train_size": 60, "train_cfg.max_epochs": 1}
    with pytest.raises(PcsslError, match=r"splits\.train=fit"):
        train(CLASSIFY, work_dir=tmp_path / "refused", cfg_options=options)
    assert not (tmp_path / "refused").exists()
    options["evaluation.monitor_on"] = "test"
    metrics = train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=options)
    curve = read(tmp_path / "run/scratch/history.json")["test/accuracy"]
    assert curve[-1][1] == metrics["accuracy"]
    assert "do not tune by this curve" in log.text


def test_validation_leaves_the_selected_epoch_alone(tmp_path, no_report):
    options = FIT | EMA | {"evaluation.select_on": "val"}
    train(CLASSIFY, work_dir=tmp_path / "a", cfg_options=options)
    train(CLASSIFY, work_dir=tmp_path / "b", cfg_options=options | {"evaluation.interval": 1})
    assert_same_tensors(weights(tmp_path / "a/final.pth"), weights(tmp_path / "b/final.pth"))
    first, second = (read(tmp_path / run / "scratch/history.json") for run in "ab")
    assert first["val"] == second["val"]


def test_probes_are_fitted_on_fit_and_scored_on_val_also_across_a_resume(tmp_path, no_report):
    train(PLAIN, work_dir=tmp_path / "plain", cfg_options=probing())
    train(PLAIN, work_dir=tmp_path / "unbroken", cfg_options=probing(interval=1))
    train_in_pieces(PLAIN, tmp_path / "broken", probing(interval=1), 4, 7)
    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    final = tmp_path / "plain/final.pth"
    assert_same_tensors(weights(final), weights(tmp_path / "unbroken/final.pth"))

    on_val = probing() | {"evaluation.train.split": "fit", "evaluation.test.split": "val"}
    expected = apis.test(PLAIN, final, work_dir=tmp_path / "test", cfg_options=on_val)
    history = read(tmp_path / "unbroken/main/history.json")
    assert {key: history[f"val/{key}"][-1][1] for key in expected} == expected


def test_an_outside_protocol_keeps_its_small_numbers(tmp_path, log, no_report):
    evaluation = dict(type="WeightSizeProtocol", test=dict(split="test"), interval=3)
    options = {"evaluation": evaluation, "dataset.train_size": 60}
    metrics = train(PLAIN, work_dir=tmp_path, cfg_options=options)
    history = read(tmp_path / "main/history.json")
    assert history["val/error"] == [[18, metrics["error"]]]
    assert 1e-6 <= metrics["error"] < 1e-5 and f"on val: error {metrics['error']:.9f}" in log.text
    assert "clouds of the val split every 3 epochs" in log.text


@pytest.mark.parametrize("options", [{}, EMA | {"train_dataloader.num_workers": 1}])
def test_a_kept_step_is_the_final_checkpoint_of_a_run_that_ends_there(tmp_path, no_report, options):
    """In the middle of an epoch, and with precise batch statistics."""
    options = FIT | options
    train(CLASSIFY, work_dir=tmp_path / "plain", cfg_options=options)
    train(CLASSIFY, work_dir=tmp_path / "short", cfg_options=options | {"train_cfg.max_steps": 4})
    run = tmp_path / "run"
    train(CLASSIFY, work_dir=run, cfg_options=options | keeping(by_epoch=False, at=[4, 9]))
    assert kept(run / "scratch") == ["iter_4", "iter_9"]
    assert_same_tensors(weights(run / "scratch/iter_4.pth"), weights(tmp_path / "short/final.pth"))
    assert_same_tensors(weights(run / "scratch/iter_9.pth"), weights(run / "final.pth"))
    assert_same_tensors(weights(tmp_path / "plain/final.pth"), weights(run / "final.pth"))
    cloud = np.random.default_rng(0).normal(size=(50, 3))
    embeddings = [
        load_encoder(path).embed([cloud])
        for path in (run / "scratch/iter_4.pth", tmp_path / "short/final.pth")
    ]
    assert np.array_equal(*embeddings)


def test_only_the_newest_are_kept_also_across_a_resume(tmp_path, no_report):
    options = keeping(interval=2, by_epoch=False, max_keep_ckpts=2)
    train_in_pieces(PLAIN, tmp_path, options, 5)
    assert kept(tmp_path / "main") == ["iter_8", "iter_9"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (probing(interval=0), "whole number from 1"),
        (probing(interval=1, monitor_on="train"), "monitor_on"),
        (keeping(at=[0]), "from 1"),
        ({"custom_hooks": [dict(type="EMAHook", momentum=0.999)]}, "momentum=0.001"),
    ],
)
def test_bad_settings_are_refused_before_a_folder_is_made(tmp_path, options, message):
    with pytest.raises(PcsslError, match=message):
        train(PLAIN, work_dir=tmp_path / "run", cfg_options=options)
    assert not (tmp_path / "run").exists()


def test_all_of_it_is_exact_on_two_ranks_and_across_a_signal(tmp_path):
    """With two optimisers, and with a queue and batch statistics that differ by rank."""
    common = f"""
_base_ = {str(PLAIN)!r}
dataset = dict(train_size=60)
train_dataloader = dict(batch_size=20)
model = dict(type="Adversarial", backbone=dict(norm=True))
custom_hooks = [dict(type="Saboteur"), dict(type="EMAHook", momentum=0.3, update_buffers=True)]
optim_wrapper = dict(optimizer=dict(weight_decay=0.1), paramwise_cfg=dict(layer_decay_rate=0.5))
param_scheduler = [
    dict(type="CosineAnnealingMomentum", eta_min=0.5, by_epoch=False),
    dict(type="CosineAnnealingParamScheduler", param_name="weight_decay", eta_min=0.4),
]
default_hooks = dict(statistics=dict(type="PreciseBNHook"))
"""
    (tmp_path / "plain.py").write_text(common + f"evaluation = {probing()['evaluation']}")
    (tmp_path / "watched.py").write_text(
        common + f"evaluation = {probing(interval=1)['evaluation']}\n"
        "default_hooks.update(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=4))"
    )
    plain, whole, broken = (tmp_path / name for name in ("plain", "whole", "broken"))
    on_ranks(2, "train", tmp_path / "plain.py", "--work-dir", plain)
    command = ("train", tmp_path / "watched.py", "--resume", "--work-dir")
    on_ranks(2, *command, whole)
    on_ranks(2, *command, broken, SIGNAL_AT="main 4 1 SIGTERM", code=143)
    assert "resuming after step 5" in on_ranks(2, *command, broken)
    assert_same_tensors(weights(plain / "final.pth"), weights(whole / "final.pth"))
    assert_same_run(broken, whole)
    assert kept(broken / "main") == ["iter_4", "iter_8", "iter_9"]
    assert_same_tensors(*(weights(run / "main/iter_8.pth") for run in (broken, whole)))
