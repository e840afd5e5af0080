"""Checking that each of MMEngine's schedulers finds its parameter in the optimiser."""

from collections.abc import Mapping
from typing import Any

from mmengine.optim.scheduler.lr_scheduler import LRSchedulerMixin
from mmengine.optim.scheduler.momentum_scheduler import MomentumSchedulerMixin

from pcssl.errors import PcsslError
from pcssl.registry import OPTIMIZERS, PARAM_SCHEDULERS
from pcssl.settings import settings_of


def check_schedulers(schedulers: Any, optimizer: Mapping[str, Any]) -> None:
    """`schedulers` is a config's `param_scheduler`, and `optimizer` one optimiser's config."""
    declared = settings_of(OPTIMIZERS.resolve(optimizer))
    values = {name: setting.default for name, setting in declared.items()} | dict(optimizer)
    numbers = [name for name, value in values.items() if type(value) in (int, float)]
    for config in [schedulers] if isinstance(schedulers, Mapping) else schedulers or []:
        name, parameter = config["type"], config.get("param_name")
        scheduler = PARAM_SCHEDULERS.resolve({"type": name})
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
