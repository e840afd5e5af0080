"""A two-layer projector."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from pcssl.models.layers import activation_layer
from pcssl.registry import MODELS

from .base import Head


@MODELS.register_module()
class MLPProjector(Head):
    """A projection head with one hidden layer, from `[B, in_width]` to `[B, out_width]`.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        out_width: Number of outputs. A task sets it.
        hidden_width: Width of the hidden layer.
        activation: The activation: `relu`, `leaky_relu` or `gelu`.
        bias: Give both linear layers a bias.
        loss: Config of `self.loss`. By default `MSELoss`.
        norm: Use batch normalisation in the hidden layer.

    Example:

        >>> MLPProjector(in_width=64, out_width=16)(torch.randn(8, 64)).shape
        torch.Size([8, 16])
    """

    capturable = True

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
