"""Scores after every epoch, for `evaluation.select_on` and `evaluation.best_on_test`."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.hooks import Hook

from pcssl.datasets import PointDataset
from pcssl.evaluation import SupervisedProtocol
from pcssl.evaluation.statistics.repeats import format_score
from pcssl.runtime.progress import logger


class BestEpochHook(Hook):
    """Records the curves `val` and `test`, and ends at the weights of `val`'s best epoch."""

    def __init__(self, protocol: SupervisedProtocol, classes: Sequence[str]) -> None:
        self.protocol, self.classes = protocol, classes
        self.best: dict[str, Any] | None = None

    def after_train_epoch(self, runner: Any) -> None:
        protocol = self.protocol
        if protocol.selection is None and not protocol.best_on_test:
            return
        with runner.exported_weights(runner.iter, precise_bn=False):
            if protocol.selection is not None:
                score = self._measure(runner, "val", protocol.selection)
                if self.best is None or protocol.merit(score) >= protocol.merit(self.best["score"]):
                    state = runner.task.state_dict()
                    weights = {key: value.to("cpu", copy=True) for key, value in state.items()}
                    self.best = {"score": score, "epoch": runner.epoch + 1, "weights": weights}
            if protocol.best_on_test:
                self._measure(runner, "test", protocol.test)

    @torch.no_grad()
    def _measure(self, runner: Any, curve: str, dataset: PointDataset) -> float:
        scores = self.protocol.measure(runner.task.eval(), self.classes, dataset)
        score = scores.metrics[self.protocol.main_key]
        runner.record(curve, runner.iter, score)
        return score

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["best"] = self.best

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self.best = checkpoint["best"]

    def after_train(self, runner: Any) -> None:
        if self.best is not None:
            runner.task.load_state_dict(self.best["weights"])
            logger.info(
                f"{runner.stage.title}: keeping epoch {self.best['epoch']}, whose "
                f"{self.protocol.main_key} on val is {format_score(self.best['score'], digits=4)}"
            )
