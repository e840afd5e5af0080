"""Class scores for whole clouds."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.models.layers import MLP
from pcssl.registry import MODELS

from .base import Head


class _Standardize(nn.Module):
    """Batch normalisation without weights, whose epsilon is a share of the mean variance.

    A fixed one either drowns an untrained network's faint features, or lets a channel that was
    silent in training explode on a new cloud.
    """

    mean: Tensor
    variance: Tensor
    steps: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        features, mean, variance = features.float(), self.mean, self.variance
        if self.training:
            if len(features) < 2:
                raise ValueError("Expected more than 1 value per channel when training")
            variance, mean = torch.var_mean(features, dim=0, correction=0)
            rate = self.steps.add_(1).reciprocal().clamp(min=0.02)
            self.mean.lerp_(mean.detach(), rate)
            self.variance.lerp_(variance.detach(), rate)
        return (features - mean) * (variance + 0.01 * variance.mean() + 1e-20).rsqrt()


@MODELS.register_module()
class ClassifierHead(Head):
    """`[B, in_width]` to `[B, out_width]` logits. The defaults are Point-MAE's three layers.

    Args:
        hidden_widths: None of them gives a linear head.
        dropout, bias: Of the hidden layers; one value, or one for each.
        standardize: Bring each input to mean 0 and variance 1 first, so that one learning rate
            suits frozen features of any scale. A linear head stays linear.
    """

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
        self.standardize = _Standardize(in_width) if standardize else nn.Identity()
        self.hidden = MLP((in_width, *hidden_widths), activation, bias, norm, dropout)
        self.out = nn.Linear(self.hidden.out_width, out_width)

    def forward(self, features: Tensor) -> Tensor:
        return self.out(self.hidden(self.standardize(features)))
