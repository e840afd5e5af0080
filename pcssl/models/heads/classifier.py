"""Class scores for whole clouds."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from pcssl.models.layers import MLP, Standardize
from pcssl.registry import MODELS

from .base import Head


@MODELS.register_module()
class ClassifierHead(Head):
    """An MLP classifier from `[B, in_width]` to `[B, out_width]` logits.

    The defaults are Point-MAE's three layers.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        out_width: Number of classes. A task sets it.
        hidden_widths: Widths of the hidden layers. Empty gives a linear head.
        dropout: Dropout rate after the hidden layers: one value, or one for each.
        activation: The activation: `relu`, `leaky_relu` or `gelu`.
        bias: Whether the hidden layers have a bias: one value, or one for each.
        norm: Use batch normalisation in the hidden layers.
        standardize: Bring each input to mean 0 and variance 1 first, so that one learning rate
            suits frozen features of any scale. A linear head stays linear.
        loss: Config of `self.loss`. By default `CrossEntropyLoss`.

    Example:

        >>> head = ClassifierHead(in_width=64, out_width=10)
        >>> logits = head(torch.randn(8, 64))
        >>> head.loss(logits, torch.arange(8)).backward()
        >>> logits.shape
        torch.Size([8, 10])
    """

    capturable = True

    def __init__(
        self,
        in_width: int,
        out_width: int,
        hidden_widths: Sequence[int] = (256, 256),
        dropout: float | Sequence[float] = 0.5,
        activation: str = "relu",
        bias: bool | Sequence[bool] = True,
        norm: bool = True,
        standardize: bool = False,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss or {"type": "CrossEntropyLoss"})
        self.standardize = Standardize(in_width) if standardize else nn.Identity()
        self.hidden = MLP((in_width, *hidden_widths), activation, bias, norm, dropout)
        self.out = nn.Linear(self.hidden.out_width, out_width)

    def forward(self, features: Tensor) -> Tensor:
        return self.out(self.hidden(self.standardize(features)))
