"""Mixed precision on any device. MMEngine's own wrapper refuses the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.optim import OptimWrapper
from torch import Tensor, nn

from pcssl.registry import OPTIM_WRAPPERS
from pcssl.runtime.devices import autocast, default_device, training_dtype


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

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), autocast(self.device, self.dtype):
            yield

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        super().backward(self.scaler.scale(loss), **kwargs)

    def step(self, **kwargs: Any) -> None:
        self.scaler.unscale_(self.optimizer)
        if self.clip_grad_kwargs:
            self._clip_grad()
        self.scaler.step(self.optimizer, **kwargs)
        self.scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = dict(state_dict)
        if scaler := state.pop("scaler"):
            self.scaler.load_state_dict(scaler)
        super().load_state_dict(state)
