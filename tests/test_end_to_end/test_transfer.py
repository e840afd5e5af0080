"""Fine-tuning, its control, and what may and may not depend on the test split."""

import re

import numpy as np
import pytest
import torch
from processes import on_ranks
from sklearn.metrics import accuracy_score, balanced_accuracy_score, jaccard_score
from support import (
    CLASSIFY,
    FINETUNE,
    ROOT,
    SEGMENT,
    SMALL_BACKBONES,
    assert_same_tensors,
    read,
    refusal,
    weights,
)

from pcssl import apis
from pcssl.apis import train
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import ProceduralShapes
from pcssl.datasets.loading import collate
from pcssl.engine import TrainLoop
from pcssl.engine.config.loading import load_config
from pcssl.engine.plan.stages import plan_stages
from pcssl.evaluation import ClassificationProtocol, Scores, build_protocol
from pcssl.models.tasks import SupervisedTask, load_task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator


@pytest.fixture
def encoder(tiny_run):
    return tiny_run / "final.pth"


def arrays(folder, test_labels=None, shared=0):
    """Four classes in files, and the override that reads them."""
    folder.mkdir(exist_ok=True)
    stored = {}
    for split in ("train", "test"):
        samples = [each for each in ProceduralShapes(120, 60, 40, split=split) if each.label < 4]
        stored[split] = dict(
            points=np.stack([each.cloud.points for each in samples]),
            labels=[each.label for each in samples],
        )
    stored["test"]["points"][:shared] = stored["train"]["points"][:shared, ::-1]
    if test_labels is not None:
        stored["test"]["labels"] = test_labels
    for split, contents in stored.items():
        np.savez(folder / f"{split}.npz", **contents)
    return {"dataset": dict(type="ArrayDataset", root=str(folder))}


def scored_batch(folder):
    checkpoint = Checkpoint.load(folder / "final.pth")
    config = read(folder / "run.json")["config"]["dataset"]
    del config["type"]
    dataset = ProceduralShapes(**config, split="test", preprocessing=checkpoint.preprocessing)
    return load_task(checkpoint, "", SupervisedTask), dataset, collate(list(dataset))


def test_a_classifiers_scores_are_scikit_learns_and_the_test_command_repeats_them(
    encoder, tmp_path
):
    options = {"dataset.test_size": 70}
    metrics = train(FINETUNE, work_dir=tmp_path / "run", pretrained=encoder, cfg_options=options)
    task, _, batch = scored_batch(tmp_path / "run")
    predicted = task.logits(batch).argmax(dim=1)
    own = {
        "accuracy": 100 * accuracy_score(batch.labels, predicted),
        "mean_class_accuracy": 100 * balanced_accuracy_score(batch.labels, predicted),
    }
    assert metrics.keys() == {*own, *(f"scratch/{key}" for key in own)}
    assert {key: metrics[key] for key in own} == pytest.approx(own)
    final = tmp_path / "run" / "final.pth"
    assert apis.test(
        CLASSIFY, final, work_dir=tmp_path / "test", cfg_options=options
    ) == pytest.approx(own)
    headings = re.findall("<h2>(.*)</h2>", (tmp_path / "run" / "report.html").read_text())
    assert headings == ["Scores", "Confusion matrix", "Training", "The run"]


def test_a_segmenters_scores_are_scikit_learns_within_each_category(tmp_path):
    metrics = train(SEGMENT, work_dir=tmp_path, cfg_options={"dataset.test_size": 15})
    task, dataset, batch = scored_batch(tmp_path)
    ious = []
    for logits, truth, category in zip(
        task.logits(batch).split(40), batch.point_labels.split(40), dataset.labels, strict=True
    ):
        parts = dataset.parts[category]
        predicted = parts[0] + logits[:, parts].argmax(dim=1)
        ious.append(
            100 * jaccard_score(truth, predicted, labels=parts, average="macro", zero_division=1)
        )
    assert metrics["instance_mIoU"] == pytest.approx(np.mean(ious))
    assert metrics["class_mIoU"] == pytest.approx(
        np.mean([np.mean(ious[c::12]) for c in range(12)])
    )
    assert metrics["baseline/instance_mIoU"] > 0
    assert "<h2>Parts</h2>" in (tmp_path / "report.html").read_text()


def test_the_control_has_the_same_views_and_head_but_its_own_weights_and_rate(
    encoder, tmp_path, monkeypatch, no_report
):
    seen, original = {}, SupervisedTask.augment

    def noting(task, batch, generator):
        view = original(task, batch, generator)
        start = {key: value.clone() for key, value in task.state_dict().items()}
        seen.setdefault(task, []).append((view.coords, start))
        return view

    monkeypatch.setattr(SupervisedTask, "augment", noting)
    options = {"label_fraction": 0.5, "stages.scratch.optim_wrapper.optimizer.lr": 0.0}
    train(FINETUNE, work_dir=tmp_path, pretrained=encoder, cfg_options=options, seeds=[0, 1])
    tuned, control, next_seed, _ = seen.values()
    assert all(a[0].equal(b[0]) for a, b in zip(tuned, control, strict=True))
    assert not tuned[0][0].equal(next_seed[0][0])
    key, start = "backbone.norm.weight", weights(encoder)
    assert tuned[0][1][key].equal(start[key]) and (control[0][1][key] == 1).all()
    assert tuned[0][1]["head.out.weight"].equal(control[0][1]["head.out.weight"])
    assert (control[-1][1][key] == 1).all() and not weights(tmp_path / "final.pth")[key].equal(
        start[key]
    )
    metrics = read(tmp_path / "metrics.json")
    assert metrics["accuracy/gain"] == pytest.approx(
        metrics["accuracy"] - metrics["scratch/accuracy"]
    )


def test_a_short_run_ends_with_the_true_batch_statistics(tmp_path, no_report):
    options = {"model.augmentations": [], "dataset.num_points": 40}
    train(CLASSIFY, work_dir=tmp_path, cfg_options=options)
    task = scored_batch(tmp_path)[0]
    batch = collate(
        list(ProceduralShapes(24, num_points=40, preprocessing=[dict(type="NormalizeToUnitBall")]))
    )
    linear, norm = task.backbone.patch_net.first[:2]
    true = linear(task.backbone.group(batch).neighbors).flatten(0, 2).var(dim=0)
    torch.testing.assert_close(norm.running_var, true, rtol=0.02, atol=0)


def test_changing_test_labels_cannot_change_the_chosen_checkpoint(tmp_path, no_report):
    options = {
        "splits.train": "fit",
        "evaluation.select_on": "val",
        "evaluation.best_on_test": True,
    }
    options["train_cfg.max_epochs"] = 5
    for name, labels in (("true", None), ("wrong", [3] * 20)):
        own = options | arrays(tmp_path / f"{name}_data", labels)
        metrics = train(CLASSIFY, work_dir=tmp_path / name, cfg_options=own)
        curve = [score for _, score in read(tmp_path / name / "scratch/history.json")["test"]]
        assert metrics["best_epoch_on_test/accuracy"] == max(curve)
    assert (
        read(tmp_path / "true/scratch/history.json")["test"]
        != read(tmp_path / "wrong/scratch/history.json")["test"]
    )
    assert_same_tensors(weights(tmp_path / "true/final.pth"), weights(tmp_path / "wrong/final.pth"))


def test_the_papers_extras_change_neither_the_weights_nor_the_plain_scores(tmp_path, no_report):
    plain = train(CLASSIFY, work_dir=tmp_path / "plain")
    options = {"evaluation.votes": 3, "evaluation.best_on_test": True}
    extended = train(CLASSIFY, work_dir=tmp_path / "extended", cfg_options=options)
    assert extended.items() >= plain.items()
    assert extended.keys() - plain.keys() == {
        "voting/accuracy",
        "voting/mean_class_accuracy",
        "best_epoch_on_test/accuracy",
    }
    assert_same_tensors(
        weights(tmp_path / "plain/final.pth"), weights(tmp_path / "extended/final.pth")
    )


def test_selection_keeps_the_best_epoch_on_val_also_across_a_resume(
    tmp_path, monkeypatch, no_report
):
    options = {"splits.train": "fit", "evaluation.select_on": "val", "train_cfg.max_epochs": 4}
    options |= arrays(tmp_path / "data")
    scores, states, original = iter([10.0, 30.0, 20.0, 5.0, 0.0]), [], TrainLoop.run_epoch

    def measure(protocol, task, classes, dataset):
        states.append({key: value.clone() for key, value in task.state_dict().items()})
        return Scores({"accuracy": next(scores)})

    def interrupted(loop):
        if loop.epoch == 3:
            raise KeyboardInterrupt
        original(loop)

    monkeypatch.setattr(ClassificationProtocol, "measure", measure)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainLoop, "run_epoch", interrupted)
        train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=options)
    train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=options, resume=True)
    assert_same_tensors(weights(tmp_path / "run/final.pth"), states[1])


def test_few_shot_runs_every_case_and_fold_and_keeps_one_model(encoder, tmp_path, log):
    options = {
        "dataset.type": "ArrayDataset",
        "dataset.episode.queries": 3,
        "cases": {f"{n}way": dict(episode=dict(ways=n, shots=4)) for n in (2, 3)},
        "folds": 2,
        "train_cfg.max_epochs": 1,
        "preprocessing": [],
    }
    arrays(tmp_path / "data")
    run = dict(
        work_dir=tmp_path / "run", data=tmp_path / "data", pretrained=encoder, cfg_options=options
    )
    metrics = train("classification/modelnet40_fewshot_cpu", **run)
    for ways in (2, 3):
        for stage, prefix in (("main", ""), ("scratch", "scratch/")):
            folders = [tmp_path / f"run/{ways}way/fold{fold}/{stage}" for fold in (0, 1)]
            scores = [read(folder / "metrics.json")["accuracy"] for folder in folders]
            assert metrics[f"{ways}way/{prefix}accuracy"] == pytest.approx(np.mean(scores))
            assert np.sum(read(folders[1] / "details.json")["confusion"], 1).tolist() == [3] * ways
    assert {path.parts[-4:-2] for path in tmp_path.glob("run/*/*/*/final.pth")} == {
        ("2way", "fold0")
    }
    log.clear()
    assert train("classification/modelnet40_fewshot_cpu", **run, resume=True) == metrics
    assert log.text.count("finished already") == 8


@pytest.mark.parametrize("count", [0, 3])
def test_clouds_in_both_splits_are_counted_whatever_the_order_of_their_points(tmp_path, log, count):
    train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=arrays(tmp_path / "data", shared=count))
    sentence = "3 of the 20 clouds of the test split are also in the training data"
    for text in (log.text, (tmp_path / "run/report.html").read_text()):
        assert (sentence in text) == bool(count)


def test_a_new_class_token_is_not_counted_as_loaded(tmp_path, log, no_report):
    train(CLASSIFY, work_dir=tmp_path / "a")
    options = {"model.backbone.class_token": True, "stages.scratch": None}
    train(
        FINETUNE, work_dir=tmp_path / "b", pretrained=tmp_path / "a/final.pth", cfg_options=options
    )
    share, loaded, total = re.search(
        r"loaded (.*)% .*\((.*) of (.*) weights.*new: class_token", log.text
    ).groups()
    assert (
        int(total.replace(",", "")) - int(loaded.replace(",", "")) == 2 * 8
        and 99 < float(share) < 100
    )


@pytest.mark.parametrize("scale", [1e-5, 1, 1e3])
def test_a_standardising_head_suits_any_scale_and_survives_a_silent_channel(scale):
    head = MODELS.build(dict(type="ClassifierHead", in_width=3, out_width=2, standardize=True))
    torch.manual_seed(0)
    features = (torch.randn(500, 3) + 7) * torch.tensor([scale, scale, 0])
    head(features)
    standard = head.eval().standardize(features + torch.tensor([0, 0, scale / 10]))
    assert standard[:, :2].std(dim=0).tolist() == pytest.approx([1, 1], abs=0.01)
    assert standard.abs().max() < 5


def test_a_backbones_own_loss_joins_any_task():
    task = MODELS.build(
        dict(
            type="Classification",
            backbone=SMALL_BACKBONES["pointnet"],
            head=dict(type="ClassifierHead"),
            num_classes=12,
        )
    )
    torch.nn.init.normal_(task.backbone.feature_transform[1].out.bias)
    batch = collate(list(ProceduralShapes(4, num_points=20)))
    losses = task(batch, BatchGenerator(0, batch.indices))
    assert (
        task.parse_losses(losses)[0] == losses["loss"] + losses["transform_loss"] > losses["loss"]
    )


def test_the_control_alone_still_starts_from_random_weights(encoder, tmp_path, log, no_report):
    options = {"stages.main": None, "model.frozen": True}
    train(FINETUNE, work_dir=tmp_path, pretrained=encoder, cfg_options=options)
    assert (weights(tmp_path / "final.pth")["backbone.norm.weight"] == 1).all()
    assert "loaded" not in log.text


def test_selection_uses_no_more_of_vals_labels_than_training_of_its_own():
    options = {"evaluation.select_on": "val", "label_fraction": 0.5, "dataset.train_size": 120}
    config = plan_stages(load_config(CLASSIFY, options), ROOT)[0].config
    protocol = build_protocol(config["evaluation"], [])
    assert (len(protocol.selection), len(protocol.test)) == (12, 12)


def test_the_test_command_counts_shared_clouds_too(tmp_path, log, no_report):
    options = arrays(tmp_path / "data", shared=2)
    train(CLASSIFY, work_dir=tmp_path / "run", cfg_options=options)
    log.clear()
    apis.test(CLASSIFY, tmp_path / "run/final.pth", work_dir=tmp_path / "test", cfg_options=options)
    assert "2 of the 20 clouds" in log.text


def test_a_checkpoint_that_leaves_a_gap_is_refused(capsys, encoder, tmp_path):
    contents = torch.load(encoder)
    del contents["state_dict"]["backbone.blocks.1.norm2.bias"]
    torch.save(contents, tmp_path / "gap.pth")
    line = refusal(
        capsys,
        "train",
        FINETUNE,
        "--work-dir",
        tmp_path / "run",
        "--pretrained",
        tmp_path / "gap.pth",
    )
    assert "1 missing (blocks.1.norm2.bias)" in line and "model.backbone" in line


def test_the_test_command_refuses_a_model_that_does_not_fit(capsys, encoder, tmp_path, no_report):
    train(CLASSIFY, work_dir=tmp_path / "four", cfg_options=arrays(tmp_path / "data"))
    for config, checkpoint, message in (
        (CLASSIFY, tmp_path / "four/final.pth", "classes that the model's 4 do not include"),
        (SEGMENT, tmp_path / "four/final.pth", "holds a Classification, not a PartSegmentation"),
        (CLASSIFY, encoder, "holds a FeatureAlignment, not a Classification"),
    ):
        assert message in refusal(
            capsys, "test", config, checkpoint, "--work-dir", tmp_path / "out"
        )


@pytest.mark.parametrize(
    ("config", "options"),
    [(FINETUNE, {"evaluation.votes": 2}), (SEGMENT, {"dataset.train_size": 70})],
)
def test_two_ranks_score_as_one_process_does(encoder, tmp_path, config, options):
    options = {**options, "dataset.test_size": 140, "stages.scratch": None}
    pairs = [f"{key}={value}" for key, value in options.items()]
    arguments = ["--work-dir", tmp_path / "run", "--pretrained", encoder, "--cfg-options", *pairs]
    on_ranks(2, "train", config, *arguments, "evaluation.best_on_test=True")
    alone = apis.test(
        config, tmp_path / "run/final.pth", work_dir=tmp_path / "test", cfg_options=options
    )
    assert read(tmp_path / "run/metrics.json").items() >= alone.items()
    last = read(tmp_path / "run/main/history.json")["test"][-1][1]
    assert last == alone.get("accuracy", alone.get("instance_mIoU"))
