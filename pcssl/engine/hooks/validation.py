"""Validation and probes every `evaluation.interval` epochs. They choose nothing."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from mmengine.hooks import Hook

from pcssl.datasets import PointDataset, build_dataset
from pcssl.datasets.subsets import count_shared
from pcssl.errors import PcsslError, require_choice, require_count
from pcssl.evaluation import Protocol, Scores, SupervisedProtocol, build_protocol
from pcssl.evaluation.statistics.repeats import format_score
from pcssl.registry import MODELS
from pcssl.runtime.collectives import on_main
from pcssl.runtime.progress import logger

from ..plan.stages import Stage

_MOST_ON_CONSOLE = 6
_WATCH_TEST = "watch the test split by evaluation.monitor_on=test"


class ValidationHook(Hook):
    """Logs the scores as `<split>/<metric>`, on the console, to the visualizer and for the report.

    Args:
        interval: The epochs between two validations. The last epoch has one too.
        dataset: What `score` scores.
        score: Given the runner, the scores of the weights that its task holds.
        caveat: What a reader of these scores must know.
    """

    def __init__(
        self, interval: int, dataset: PointDataset, score: Callable[[Any], Scores], caveat: str
    ) -> None:
        self.interval, self.dataset, self.score, self.caveat = interval, dataset, score, caveat

    def before_train(self, runner: Any) -> None:
        period = "epoch" if self.interval == 1 else f"{self.interval} epochs"
        logger.info(f"{runner.stage.title}: scoring {self.dataset} every {period}. {self.caveat}")

    def after_train_epoch(self, runner: Any) -> None:
        if not (self.every_n_epochs(runner, self.interval) or self.is_last_train_epoch(runner)):
            return
        with runner.exported_weights(runner.iter):
            metrics = self.score(runner).metrics
        split = self.dataset.split
        for key, value in metrics.items():
            runner.record(f"{split}/{key}", runner.iter, float(value))
            runner.visualizer.add_scalar(f"{split}/{key}", float(value), runner.iter)
        shown = [f"{key} {format_score(metrics[key], digits=4)}" for key in metrics]
        logger.info(
            f"{runner.stage.title}: epoch {runner.epoch + 1}/{runner.max_epochs}, on {split}: "
            f"{', '.join(shown[:_MOST_ON_CONSOLE])}"
        )


def build_validation(
    stage: Stage, protocol: Protocol | None, trained_on: PointDataset
) -> ValidationHook | None:
    """The hook that the stage's `evaluation` asks for, with its data read and checked."""
    config = stage.config["evaluation"] or {}
    interval, split = config.get("interval"), config.get("monitor_on", "val")
    require_choice("evaluation.monitor_on", split, ("val", "test"))
    if interval is None:
        if split == "test":
            raise PcsslError("evaluation.monitor_on needs evaluation.interval. Set that too.")
        return None
    require_count("evaluation.interval", interval)
    if protocol is None or protocol.test is None:
        logger.warning(f"Warning: {stage.title} has no labels to score every evaluation.interval.")
        return None
    if split == "val":
        config = _on_validation_split(config, type(protocol).__name__)

    if isinstance(protocol, SupervisedProtocol):
        dataset = protocol.test
        if split == "val":
            dataset = protocol.selection or build_dataset(
                config["test"], stage.config["preprocessing"]
            )
            protocol.require_labels(dataset)

        @torch.no_grad()
        def score(runner: Any) -> Scores:
            return protocol.measure(runner.task.eval(), trained_on.classes, dataset)
    else:
        monitor = build_protocol(
            {key: value for key, value in config.items() if key != "robustness"},
            stage.config["preprocessing"],
        )
        if monitor.test is None:
            raise PcsslError(
                f"The val split has nothing to score. Label more data, or {_WATCH_TEST}."
            )
        monitor.check(stage.config["model"], trained_on)
        dataset = monitor.test

        def score(runner: Any) -> Scores:
            return monitor.score(runner.make_checkpoint(), f"epoch {runner.epoch + 1}")

    caveat = _check_held_out(stage, dataset, protocol.test, trained_on)
    return ValidationHook(interval, dataset, score, caveat)


def _on_validation_split(config: Mapping[str, Any], protocol_name: str) -> dict[str, Any]:
    """The same evaluation, scoring `val`. If it fits a probe, then on the rest of train."""
    if not isinstance(config.get("test"), Mapping):
        raise PcsslError(
            f"evaluation.interval cannot point {protocol_name} to the val split, since it has no "
            f"dataset config as its setting test. Give it one, or {_WATCH_TEST}."
        )
    splits = {"train": "fit", "test": "val"}
    return dict(config) | {
        key: {**config[key], "split": split}
        for key, split in splits.items()
        if isinstance(config.get(key), Mapping)
    }


def _check_held_out(
    stage: Stage, dataset: PointDataset, test: PointDataset, trained_on: PointDataset
) -> str:
    """Refuse to validate on labels that are trained on, and say what else the reader must know."""
    uses_labels = MODELS.resolve(stage.config["model"]).uses_labels
    if uses_labels and dataset.split == "val" and _includes_val(stage, trained_on):
        raise PcsslError(
            "evaluation.interval scores the val split, which is a part of the train split that "
            f"{stage.title} learns from. Hold it out by --cfg-options splits.train=fit, or "
            f"{_WATCH_TEST}."
        )
    if on_main(lambda: count_shared(dataset, test)) == len(dataset):
        return "The final scores use these clouds too, so do not tune by this curve."
    if not uses_labels:
        return "Its labels are neither trained nor fitted on."
    if shared := on_main(lambda: count_shared(dataset, trained_on)):
        return f"{shared} of them are also in the training data, which flatters these scores."
    return "This split is held out of training."


def _includes_val(stage: Stage, trained_on: PointDataset) -> bool:
    """`fit` is `train` without `val`. The two are equal if the data has a val split of its own."""
    if trained_on.split != "train":
        return False
    config = {**stage.config["train_dataloader"]["dataset"], "split": "fit"}
    fit = build_dataset(config, stage.config["preprocessing"])
    return len(fit) != len(trained_on) or on_main(lambda: fit.digests() != trained_on.digests())
