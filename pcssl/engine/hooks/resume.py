"""Saving the state from which training resumes."""

import time
from typing import Any

from mmengine.hooks import Hook

from pcssl.registry import HOOKS
from pcssl.runtime.devices import default_device


@HOOKS.register_module()
class ResumeStateHook(Hook):
    """Saves the state from which `--resume` continues.

    Args:
        interval: Save every so many epochs.
        minutes: Also save whenever the last state is this old.
        min_seconds: An epoch's end is passed over while the last state is younger than this. The
            default is 0 on a CPU, and 60 on a GPU, where an epoch may be as quick as saving it.
    """

    def __init__(
        self, interval: int = 1, minutes: float = 10, min_seconds: float | None = None
    ) -> None:
        usual = 60 if default_device().type == "cuda" else 0
        self.interval, self.seconds = interval, 60 * minutes
        self.min_seconds = usual if min_seconds is None else min_seconds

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
        is_old = time.monotonic() - self.saved >= self.min_seconds
        if self.every_n_epochs(runner, self.interval) and is_old:
            runner.train_loop.should_save = True
