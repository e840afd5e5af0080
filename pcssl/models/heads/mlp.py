"""A two-layer projector."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from pcssl.models.layers import activation_layer
from pcssl.registry import MODELS

from .base import Head


@MODELS.register_module()
class MLPProjector(Head):
    """`[B, in_width]` to `[B, out_width]`, through one hidden layer, batch-normalised if `norm`."""

    def __init__(
        self,
        in_width: int,
        out_width: int,
        hidden_width: int = 512,
        activation: str = "gelu",
        bias: bool = True,
        loss: Mapping[str, Any] | None = None,
        norm: bool = True,
    ) -> None:
        super().__init__(loss)
        self.hidden = nn.Sequential(
            nn.Linear(in_width, hidden_width, bias),
            nn.BatchNorm1d(hidden_width) if norm else nn.Identity(),
            activation_layer(activation),
        )
        self.out = nn.Linear(hidden_width, out_width, bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.out(self.hidden(features))
