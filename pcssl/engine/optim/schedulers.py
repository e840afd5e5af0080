"""Checking that each of MMEngine's schedulers finds its parameter in the optimiser."""

from collections.abc import Mapping
from typing import Any

from mmengine.optim.scheduler.lr_scheduler import LRSchedulerMixin
from mmengine.optim.scheduler.momentum_scheduler import MomentumSchedulerMixin

from pcssl.errors import PcsslError
from pcssl.registry import OPTIMIZERS
from pcssl.settings import settings_of


def check_param_name(scheduler: type, parameter: Any, optimizer: Mapping[str, Any]) -> None:
    """`parameter` is the scheduler's `param_name`, and `optimizer` one optimiser's config."""
    name, declared = scheduler.__name__, settings_of(OPTIMIZERS.resolve(optimizer))
    values = {key: setting.default for key, setting in declared.items()} | dict(optimizer)
    numbers = [key for key, value in values.items() if type(value) in (int, float)]
    if issubclass(scheduler, LRSchedulerMixin | MomentumSchedulerMixin):
        if parameter is not None:
            raise PcsslError(
                f"{name} has no setting 'param_name'. Use a scheduler such as "
                "CosineAnnealingParamScheduler."
            )
        has_momentum = "momentum" in values or "betas" in values
        if issubclass(scheduler, MomentumSchedulerMixin) and not has_momentum:
            raise PcsslError(f"{optimizer['type']} has no momentum for {name}. Remove one.")
    elif scheduler.__module__.startswith("mmengine.") and parameter not in numbers:
        raise PcsslError(
            f"{name}'s param_name must be one of {optimizer['type']}'s numbers "
            f"({', '.join(numbers)}), not {parameter!r}. For momentum or beta1, use a "
            "scheduler such as CosineAnnealingMomentum."
        )
    elif parameter == "weight_decay" and not values[parameter]:
        raise PcsslError(
            f"{name} starts from optim_wrapper.optimizer.weight_decay, and each weight keeps "
            "its multiple of that. Set it above 0."
        )
