"""The training loop."""

from contextlib import closing
from itertools import islice
from math import ceil
from signal import NSIG
from typing import Any

import torch
from mmengine.runner import EpochBasedTrainLoop

from pcssl.errors import PcsslError
from pcssl.registry import LOOPS
from pcssl.runtime.collectives import barrier, on_any
from pcssl.runtime.devices import autocast, default_device
from pcssl.runtime.progress import logger
from pcssl.runtime.signals import Stopped, deferred_signals

from .step_output import StepCheck, StepOutput
from .train_step import Stepper, StepSeed

# The curve that counts the skipped steps.
SKIPPED = "skipped"
_LOGGED_STEPS = 1000


@LOOPS.register_module()
class TrainLoop(EpochBasedTrainLoop):
    """MMEngine's loop over epochs, which can stop after any step and go on from there.

    On a GPU it reads a step's values once the next step is queued, and then calls the hooks'
    `after_values`. A hook that reads `outputs` in `after_train_iter` waits for the step.

    Args:
        runner, dataloader: Passed by the runner.
        max_epochs: The number of passes over the training data.
        micro_batch_size: The most clouds in one pass. The gradients of a step's passes add up.
        max_skipped_steps: How many steps may be skipped as not finite, and never most of them.
        max_steps: Stop after this step. The schedules still span `max_epochs`.
    """

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        max_epochs: int,
        micro_batch_size: int | None = None,  # the loader applies it
        max_skipped_steps: int = 20,
        max_steps: int | None = None,
    ) -> None:
        super().__init__(runner, dataloader, max_epochs)
        self.scheduled_steps = self.max_iters
        self.last_step = min(max_steps or self.max_iters, self.max_iters)
        self.max_skipped = min(max_skipped_steps, self.last_step // 2)
        # A hook sets this, on any rank, to have the state saved after the step or the epoch.
        self.should_save = False
        self._unread: list[tuple[int, StepOutput]] = []

    def run(self) -> torch.nn.Module:
        runner = self.runner
        # Shortened only now, since MMEngine took the schedulers' lengths from these.
        self._max_iters = self.last_step
        self._max_epochs = ceil(self.last_step / len(self.dataloader))
        with autocast(default_device(), next(iter(runner.optimizers.values())).dtype):
            runner.task.prepare(self.dataloader.dataset)
        runner.restore()  # second, so that nothing that `prepare` sets up replaces what is stored
        self.stepper = Stepper(runner.model, runner.optimizers, self.dataloader.split)
        barrier()
        with deferred_signals() as self._signals, closing(self.dataloader):
            return super().run()

    def run_epoch(self) -> None:
        runner, done = self.runner, self.iter - self.epoch * len(self.dataloader)
        runner.call_hook("before_train_epoch")
        runner.model.train()
        batches = islice(self.dataloader.batches(self.epoch, done), self.last_step - self.iter)
        for index, batch in enumerate(batches, done):
            self.run_iter(index, batch)
            self._save_or_stop()
        if self.iter == self.last_step:
            runner.finalize_weights()
        runner.call_hook("after_train_epoch")
        for history in runner.message_hub.log_scalars.values():  # or each grows to a million
            history.max_length = max(_LOGGED_STEPS, len(self.dataloader))
        self._epoch += 1
        barrier()
        self._save_or_stop()

    def run_iter(self, idx: int, data_batch: Any) -> None:
        runner = self.runner
        runner.task.progress = self.iter / self.scheduled_steps
        self.stepper.split = self.dataloader.order.split_of(idx)
        runner.call_hook("before_train_iter", batch_idx=idx, data_batch=data_batch)
        output = self.stepper.step(data_batch, StepSeed(runner.stage.seed, self.epoch, self.iter))
        runner.call_hook("after_update", output=output)
        self._unread.append((self.iter + 1, output))
        ends_epoch = idx + 1 == len(self.dataloader) or self.iter + 1 == self.last_step
        self._read_outputs(leave=int(self.stepper.runs_ahead and not ends_epoch))
        runner.call_hook("after_train_iter", batch_idx=idx, data_batch=data_batch, outputs=output)
        self._iter += 1

    def _read_outputs(self, leave: int = 0) -> None:
        while len(self._unread) > leave:
            step, output = self._unread.pop(0)
            if (check := output.skipped) is not None:
                self._count_skipped(step, check)
            self.runner.call_hook("after_values", step=step, values=output)

    def _count_skipped(self, step: int, check: StepCheck) -> None:
        runner = self.runner
        count = len(runner.history.get(SKIPPED, ())) + 1
        runner.record(SKIPPED, step, count)
        logger.warning(
            f"Warning: step {step} of {runner.stage.title} is skipped, as a {check.fault} is "
            f"not finite among the samples {', '.join(check.suspects())}"
        )
        if count > self.max_skipped:
            raise PcsslError(
                f"{count} of the first {step} steps of {runner.stage.title} were not finite, and "
                f"only {self.max_skipped} may be (train_cfg.max_skipped_steps, or half of all). "
                "Check the samples that the log names, lower optim_wrapper.optimizer.lr, or pass "
                "--amp off."
            )

    def _save_or_stop(self) -> None:
        """The ranks decide together, since a signal may reach only one, and their clocks differ."""
        requests = [self.should_save, *(number in self._signals for number in range(1, NSIG))]
        save, *signals = on_any(requests)
        if save or any(signals):
            self._read_outputs()
            self.runner.save_resume_state()
            self.should_save = False
        for number, received in enumerate(signals, 1):
            if received:
                logger.info(f"{self.runner.stage.title}: saved after step {self.iter}")
                raise Stopped(number)
