"""Scores after every epoch, for the protocols that ask for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from torch import Tensor

from pcssl.datasets import PointDataset
from pcssl.evaluation import SupervisedProtocol
from pcssl.runtime.progress import logger


class EpochScoresHook(Hook):
    """Records the curves `val` and `test`, and ends at the weights of `val`'s best epoch."""

    def __init__(self, protocol: SupervisedProtocol, classes: Sequence[str]) -> None:
        self.protocol, self.classes = protocol, classes
        self.best: dict[str, Any] | None = None

    def after_train_epoch(self, runner: Any) -> None:
        if self.protocol.selection is not None:
            score = self._measure(runner, "val", self.protocol.selection)
            merit = self.protocol.merit
            if self.best is None or merit(score) >= merit(self.best["score"]):
                state: Mapping[str, Tensor] = runner.task.state_dict()
                weights = {key: value.to("cpu", copy=True) for key, value in state.items()}
                self.best = {"score": score, "epoch": runner.epoch + 1, "weights": weights}
        if self.protocol.best_on_test:
            self._measure(runner, "test", self.protocol.test)

    @torch.no_grad()
    def _measure(self, runner: Any, curve: str, dataset: PointDataset) -> float:
        for statistic in runner.task.buffers():  # it is rank 0's that the checkpoint will hold
            if statistic.is_floating_point():
                broadcast(statistic)
        scores = self.protocol.measure(runner.task.eval(), self.classes, dataset)
        runner.task.train()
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
                f"{self.protocol.main_key} on val is {self.best['score']:.1f}"
            )
