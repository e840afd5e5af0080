"""Mixed precision on any device. MMEngine's own wrapper refuses the CPU."""

from typing import Any

import torch
from mmengine.optim import OptimWrapper
from torch import Tensor, nn

from pcssl.registry import OPTIM_WRAPPERS
from pcssl.runtime.devices import default_device, training_dtype

from .muon import MuonAdamW


@OPTIM_WRAPPERS.register_module()
class MixedPrecisionOptimWrapper(OptimWrapper):
    """`amp` is `auto`, `off`, `bf16` or `fp16`; the last also scales the loss."""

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
        """Bring the gradients to their true size, and measure them. Call this before `step`."""
        self.scaler.unscale_(self.optimizer)
        gradients = [each.grad for each in self.weights() if each.grad is not None]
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
            self.optimizer.step(**kwargs)
        self.scaler.update(scale)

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
