"""An exponential moving average (EMA) of the task's weights."""

from typing import Any

import torch
from mmengine.hooks import Hook
from torch import Tensor

from pcssl.errors import PcsslError, require_choice, require_positive
from pcssl.registry import HOOKS
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import logger

from ..runner.snapshots import slots_of, stored_buffers
from ..runner.step_output import StepOutput

_EMA_TYPES = ("ExponentialMovingAverage", "MomentumAnnealingEMA")
_STALE_SHARE = 0.05


@HOOKS.register_module()
class EMAHook(Hook):
    """Keeps `average = (1 - momentum) * average + momentum * weights`, as MMEngine's hook does.

    Validation, kept checkpoints and `final.pth` use the average. Skipped steps do not count.

    Args:
        momentum: The share of the newest weights, such as 0.001. timm's `decay` is 1 - momentum.
        interval: The average is updated every so many steps.
        update_buffers: Also average buffers, such as batch normalisation's running statistics.
        begin_iter, begin_epoch: The average starts as a copy of the weights after this step, or
            after the first step of this epoch. Both count from 1.
        ema_type: `ExponentialMovingAverage`, or `MomentumAnnealingEMA`, whose momentum is at
            least `gamma / (gamma + steps)`.
        gamma: See `ema_type`.
    """

    def __init__(
        self,
        momentum: float = 0.0002,
        interval: int = 1,
        update_buffers: bool = False,
        begin_iter: int = 0,
        begin_epoch: int = 0,
        ema_type: str = "ExponentialMovingAverage",
        gamma: int = 100,
    ) -> None:
        if not 0 < momentum <= 0.5:
            raise PcsslError(
                f"EMAHook's momentum must be above 0 and at most 0.5, not {momentum}. It is the "
                "share of the newest weights: for a decay of 0.999, set momentum=0.001."
            )
        if min(begin_iter, begin_epoch) != 0:
            raise PcsslError("Set only one of EMAHook's begin_iter and begin_epoch, from 0.")
        require_positive(interval=interval, gamma=gamma)
        require_choice("EMAHook's ema_type", ema_type, _EMA_TYPES)
        self.momentum, self.interval, self.update_buffers = momentum, interval, update_buffers
        self.begin_iter, self.begin_epoch = begin_iter, begin_epoch
        self.gamma = gamma if ema_type == "MomentumAnnealingEMA" else None
        self.averages: dict[str, Tensor] = {}
        self.steps = torch.zeros((), dtype=torch.int64)

    def before_train(self, runner: Any) -> None:
        tensors = dict(runner.task.named_parameters())
        if self.update_buffers:
            tensors |= stored_buffers(runner.task)
        tensors = {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point()}
        self._slots = slots_of(runner.task, tensors)
        self.averages = {
            name: self.averages.get(name, tensor).detach().to(tensor.device, copy=True)
            for name, tensor in tensors.items()
        }
        self.steps = self.steps.to(default_device())
        first_step = max(self.begin_iter, (self.begin_epoch - 1) * len(runner.train_dataloader) + 1)
        self._first_step = max(first_step, 1)
        if not runner.stage.is_shortened:
            self._warn_if_useless(runner)

    def _warn_if_useless(self, runner: Any) -> None:
        updates = (runner.max_iters - self._first_step) // self.interval
        stale = (1 - self.momentum) ** max(updates, 0)
        if updates < 1:
            logger.warning(
                f"Warning: {runner.stage.title} ends before EMAHook has averaged anything. Lower "
                "its begin_iter, begin_epoch or interval."
            )
        elif self.gamma is None and stale > _STALE_SHARE:
            logger.warning(
                f"Warning: after the {runner.max_iters} steps of {runner.stage.title}, {stale:.0%} "
                f"of the EMA will still be the weights of step {self._first_step}. Raise EMAHook's "
                f"momentum to {min(0.5, 5 / updates):.1g} or more."
            )

    @torch.no_grad()
    def after_update(self, runner: Any, output: StepOutput) -> None:
        """Decided on the device, since the host may not know yet whether the step was skipped."""
        if runner.iter + 1 < self._first_step:
            return
        momentum = torch.full_like(self.steps, self.momentum, dtype=torch.float32)
        if self.gamma is not None:
            momentum = momentum.maximum(self.gamma / (self.gamma + self.steps))
        finite = output.finite
        momentum = momentum.where(self.steps > 0, 1.0)
        momentum = momentum.where(finite & (self.steps % self.interval == 0), 0.0)
        for average, slot in zip(self.averages.values(), self._slots, strict=True):
            average.lerp_(getattr(*slot), momentum.to(average.dtype))
        self.steps += finite

    @torch.no_grad()
    def load_averages(self, runner: Any) -> None:
        if self.steps > 0:
            for average, slot in zip(self.averages.values(), self._slots, strict=True):
                getattr(*slot).copy_(average)

    def after_train(self, runner: Any) -> None:
        logger.info(f"{runner.stage.title}: final.pth holds the EMA of the weights")

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["ema"] = {"averages": self.averages, "steps": self.steps}

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self.averages, self.steps = checkpoint["ema"]["averages"], checkpoint["ema"]["steps"]
