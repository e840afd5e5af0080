"""Saving the state from which training resumes."""

import time
from typing import Any

from mmengine.hooks import Hook

from pcssl.registry import HOOKS


@HOOKS.register_module()
class ResumeStateHook(Hook):
    """Saves the state from which `--resume` continues.

    Args:
        interval: Save every so many epochs.
        minutes: Also save whenever the last state is this old.
    """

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
