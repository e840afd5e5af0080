"""Mixed precision on any device. MMEngine's own wrapper refuses the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.optim import OptimWrapper
from torch import Tensor, nn

from pcssl.registry import OPTIM_WRAPPERS
from pcssl.runtime.devices import default_device, training_dtype

from .muon import MuonAdamW


@OPTIM_WRAPPERS.register_module()
class MixedPrecisionOptimWrapper(OptimWrapper):
    """Steps an optimiser in any precision, with clipping and the groups' multipliers.

    Args:
        optimizer: The torch optimiser, which MMEngine builds from its config.
        amp: `auto`, `off`, `bf16` or `fp16`, from the top-level `amp`. fp16 also scales the loss.
        clip_grad: `dict(max_norm=…)`, or `dict(type="value", clip_value=…)`.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        amp: str = "auto",
        clip_grad: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(optimizer, clip_grad=clip_grad)
        self.device = default_device()
        self.dtype = training_dtype(amp, self.device)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        if isinstance(optimizer, MuonAdamW) and self.dtype == torch.bfloat16:
            optimizer.dtype = self.dtype

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        super().backward(self.scaler.scale(loss), **kwargs)

    def weights(self) -> list[Tensor]:
        return [weight for group in self.optimizer.param_groups for weight in group["params"]]

    def unscaled_norm(self) -> Tensor:
        """Undo the loss scale on the gradients, and return their norm. Call this before `step`."""
        self.scaler.unscale_(self.optimizer)
        gradients = [weight.grad for weight in self.weights() if weight.grad is not None]
        return nn.utils.get_total_norm(gradients)

    def lower_scale(self) -> bool:
        """Halve the loss scale for another try, unless it cannot be the cause of an overflow."""
        if (scale := self.scaler.get_scale()) > 1:
            self.scaler.update(scale / 2)
        return scale > 1

    def step(self, skip: bool = False, scale: float | None = None, **kwargs: Any) -> None:
        """`scale` sets the loss scale, in place of letting it grow."""
        if not skip:
            if self.clip_grad_kwargs:
                self.clip_func(self.weights(), **self.clip_grad_kwargs)  # MMEngine reads the norm
            with self._multipliers_applied():
                self.optimizer.step(**kwargs)
        self.scaler.update(scale)

    @contextmanager
    def _multipliers_applied(self) -> Iterator[None]:
        """Scale the scheduled values by group, for the update alone.

        MMEngine's schedulers take every group to the same end value, such as `eta_min`. That would
        undo layer decay, and give weight decay to the weights that `paramwise_cfg` exempts.
        """
        groups, base = self.optimizer.param_groups, self.base_param_settings or {}
        scheduled = [dict(group) for group in groups]
        for group in groups:
            if "lr_scale" in group:
                group["lr"] = group["lr"] * group["lr_scale"]
            if base.get("initial_weight_decay"):
                multiplier = group["initial_weight_decay"] / base["initial_weight_decay"]
                group["weight_decay"] = base["weight_decay"] * multiplier
        yield
        for group, values in zip(groups, scheduled, strict=True):
            group.update({key: values[key] for key in ("lr", "weight_decay") if key in values})

    @property
    def skips_on_device(self) -> bool:
        """Whether `step_if` can be used. After an overflow in fp16, the host has to try again."""
        groups = self.optimizer.param_groups
        fused = all(group.get("fused") and not group.get("dampening") for group in groups)
        return not self.scaler.is_enabled() and (fused or isinstance(self.optimizer, MuonAdamW))

    def step_if(self, finite: Tensor) -> None:
        self.optimizer.found_inf = (~finite).float()
        self.step()
        self.optimizer.found_inf = None

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = dict(state_dict)
        if scaler := state.pop("scaler"):
            self.scaler.load_state_dict(scaler)
        super().load_state_dict(state)
