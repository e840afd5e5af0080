"""The hooks that configs name."""

import time
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import torch
from mmengine.hooks import Hook, RuntimeInfoHook
from torch.nn.modules.batchnorm import _BatchNorm

from pcssl.datasets.loading import batches_of
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.evaluation import feature_health
from pcssl.registry import HOOKS
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import Progress, logger
from pcssl.runtime.randomness import derive_rng

from .stepping import Place

_CURVE_POINTS = 400
_SECONDS_BETWEEN_EPOCH_LINES = 5


@HOOKS.register_module()
class RunInfoHook(RuntimeInfoHook):
    """Hands the step's values to the logger once they are read, without waiting for them."""

    def after_train_iter(self, runner: Any, **step: Any) -> None:
        pass

    def after_values(self, runner: Any, step: int, values: Mapping[str, float]) -> None:
        super().after_train_iter(runner, step, outputs=values)


@HOOKS.register_module()
class ProgressHook(Hook):
    """Shows the steps and the time left, and keeps the loss curve for the report."""

    def __init__(self) -> None:
        self.losses: list[float] = []  # of this epoch

    def before_train(self, runner: Any) -> None:
        self.progress = Progress(runner.stage.title, runner.max_iters, runner.iter)
        self.last_line = time.monotonic()
        self.window = max(1, runner.max_iters // _CURVE_POINTS)

    def after_values(self, runner: Any, step: int, values: Mapping[str, float]) -> None:
        if "loss" not in values:  # the step was skipped
            self.progress.advance()
            return
        self.losses.append(values["loss"])
        recent = fmean(self.losses[-self.window :])
        if step % self.window == 0:
            runner.record("loss", step, recent)
        self.progress.advance(f"loss {recent:.4f}")

    def after_train_epoch(self, runner: Any) -> None:
        now, losses, self.losses = time.monotonic(), self.losses, []
        due = now - self.last_line >= _SECONDS_BETWEEN_EPOCH_LINES
        if losses and (due or self.is_last_train_epoch(runner)):
            self.last_line = now
            logger.info(
                f"{runner.stage.title}: epoch {runner.epoch + 1}/{runner.max_epochs}, loss "
                f"{fmean(losses):.4f}"
            )

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["epoch_losses"] = self.losses

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self.losses = checkpoint.get("epoch_losses", [])

    def after_train(self, runner: Any) -> None:
        self.progress.close()


@HOOKS.register_module()
class CollapseHook(Hook):
    """Every `interval` epochs, measures the features of a fixed set of training clouds."""

    def __init__(self, samples: int = 256, interval: int = 1) -> None:
        self.samples, self.interval = samples, interval

    def after_train_epoch(self, runner: Any) -> None:
        due = self.every_n_epochs(runner, self.interval) or self.is_last_train_epoch(runner)
        if runner.rank != 0 or not due:
            return
        task, dataset = runner.task, runner.train_dataloader.dataset
        chosen = derive_rng("collapse").permutation(len(dataset))[: self.samples].tolist()
        features = [
            task.backbone.frozen_features(from_z_up(batch.to(default_device()), task.up_axis))
            for batch in batches_of(dataset, chosen)
        ]
        health = feature_health(torch.cat(features).cpu())
        for name, value in (("spread", health.spread), ("effective_rank", health.effective_rank)):
            runner.record(name, runner.iter, value)
            runner.visualizer.add_scalar(f"features/{name}", value, runner.iter)
        summary = (
            f"{runner.stage.title}: feature spread {health.spread:.3f}, effective rank "
            f"{health.effective_rank:.1f}"
        )
        if health.collapsed:
            logger.warning(
                f"Warning: {summary}. The features have collapsed and barely tell clouds apart. "
                "If this lasts, lower the learning rate, and check that the data varies."
            )
        else:
            logger.info(summary)


@HOOKS.register_module()
class BatchStatisticsHook(Hook):
    """After a training of fewer than `steps` steps, measures batch normalisation's statistics anew.

    Their running averages start at a variance of 1, often a thousand times the true one. In a short
    run that does not fade, and it harms a model from scratch far more than a pre-trained one.
    """

    priority = "HIGH"

    def __init__(self, steps: int = 200) -> None:
        self.steps = steps

    def after_train_epoch(self, runner: Any) -> None:
        if runner.max_iters >= self.steps or not self.is_last_train_epoch(runner):
            return
        norms = [
            each for each in runner.task.modules() if isinstance(each, _BatchNorm) and each.training
        ]
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None  # a plain mean
        loader, stepper = runner.train_dataloader, runner.train_loop.stepper
        for number, batch in enumerate(loader.batches(runner.epoch)):
            stepper.split = loader.order.split_of(number)
            place = Place(runner.stage.seed, runner.max_epochs, runner.iter + number)
            stepper.measure_statistics(batch, place)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum


@HOOKS.register_module()
class ResumeStateHook(Hook):
    """Has the resume state saved every `interval` epochs, and whenever it is `minutes` old."""

    def __init__(self, interval: int = 1, minutes: float = 10) -> None:
        self.interval, self.seconds = interval, 60 * minutes

    def before_train(self, runner: Any) -> None:
        self.saved = time.monotonic()

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self.saved = time.monotonic()

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if runner.rank == 0 and time.monotonic() - self.saved >= self.seconds:
            runner.train_loop.should_save = True

    def after_train_epoch(self, runner: Any) -> None:
        if self.every_n_epochs(runner, self.interval):
            runner.train_loop.should_save = True
