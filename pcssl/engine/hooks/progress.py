"""The hooks that log progress and losses."""

import time
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from mmengine.hooks import Hook, RuntimeInfoHook

from pcssl.registry import HOOKS
from pcssl.runtime.progress import Progress, logger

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
