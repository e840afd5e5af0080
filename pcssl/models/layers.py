"""The per-point layers that backbones and heads share."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pcssl.errors import PcsslError, require_choice, require_positive, require_share
from pcssl.ops.kernels.normalization import can_normalize_in_place, normalize_in_place
from pcssl.runtime.collectives import moments

T = TypeVar("T")

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": lambda: nn.ReLU(inplace=True),
    "leaky_relu": lambda: nn.LeakyReLU(0.2, inplace=True),
    "gelu": nn.GELU,
}


def activation_layer(name: str) -> nn.Module:
    require_choice("activation", name, _ACTIVATIONS)
    return _ACTIVATIONS[name]()


class Dense(nn.Module):
    """A linear layer, batch normalisation, an activation and dropout, on the last axis."""

    def __init__(
        self,
        in_width: int,
        out_width: int,
        activation: str | None = "relu",
        bias: bool = True,
        norm: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(width=out_width)
        require_share(dropout=dropout)
        self.linear = nn.Linear(in_width, out_width, bias)
        self.norm = nn.BatchNorm1d(out_width) if norm else nn.Identity()
        self.activation = activation_layer(activation) if activation else nn.Identity()
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()

    def forward(self, values: Tensor) -> Tensor:
        values, norm = self.linear(values), self.norm
        is_usual = isinstance(self.activation, nn.ReLU) and isinstance(norm, _BatchNorm)
        if is_usual and not self.dropout.training and can_normalize_in_place(values, norm):
            return normalize_in_place(values.flatten(0, -2), norm, relu=True).view(values.shape)
        return self.finish(values)

    def finish(self, values: Tensor) -> Tensor:
        """All but the linear layer, for callers that have a cheaper way to apply that."""
        return self.dropout(self.activation(self.norm(values.flatten(0, -2)))).view(values.shape)


class MLP(nn.Module):
    """A stack of `Dense` layers. `bias` and `dropout` take one value, or one for each layer."""

    def __init__(
        self,
        widths: Sequence[int],
        activation: str = "relu",
        bias: bool | Sequence[bool] = True,
        norm: bool = True,
        dropout: float | Sequence[float] = 0.0,
    ) -> None:
        super().__init__()
        count = len(widths) - 1
        biases, rates = _per_layer(bias, count, "bias"), _per_layer(dropout, count, "dropout")
        self.layers = nn.Sequential()
        for layer_widths, has_bias, rate in zip(pairwise(widths), biases, rates, strict=True):
            self.layers.append(Dense(*layer_widths, activation, has_bias, norm, rate))
        self.out_width = widths[-1]

    def forward(self, values: Tensor) -> Tensor:
        return self.layers(values)

    @property
    def first(self) -> nn.Linear:
        return self.layers[0].linear  # type: ignore[return-value]

    def finish(self, values: Tensor) -> Tensor:
        """All that follows the `first` linear layer."""
        return self.layers[1:](self.layers[0].finish(values))  # type: ignore[operator]


class Standardize(nn.Module):
    """Batch normalisation without affine weights, whose epsilon is 1% of the mean variance.

    A fixed epsilon would either swamp an untrained network's small features, or let a channel that
    was constant in training explode on a new cloud.
    """

    mean: Tensor
    variance: Tensor
    steps: Tensor
    over_ranks = False

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        features, mean, variance = features.float(), self.mean, self.variance
        if self.training:
            if self.over_ranks:
                mean, variance, _ = moments(features)
            elif len(features) < 2:
                raise ValueError("Expected more than 1 value per channel when training")
            else:
                variance, mean = torch.var_mean(features, dim=0, correction=0)
            rate = self.steps.add_(1).reciprocal().clamp(min=0.02)
            self.mean.lerp_(mean.detach(), rate)
            self.variance.lerp_(variance.detach(), rate)
        return (features - mean) * (variance + 0.01 * variance.mean() + 1e-20).rsqrt()


@torch.no_grad()
def track_statistics(norm: _BatchNorm, mean: Tensor, variance: Tensor, count: Tensor | int) -> None:
    """Update the running statistics of `norm` from a batch's mean and biased variance."""
    steps = norm.get_buffer("num_batches_tracked").add_(1)
    rate: Any = 1 / steps if norm.momentum is None else norm.momentum
    norm.get_buffer("running_mean").lerp_(mean, rate)
    norm.get_buffer("running_var").lerp_(variance * count / (count - 1), rate)


def _per_layer(setting: T | Sequence[T], count: int, name: str) -> Sequence[T]:
    if not isinstance(setting, Sequence):
        return [setting] * count
    if len(setting) != count:
        raise PcsslError(
            f"{name}={list(setting)} does not fit {count} layers. Give one value, or one for each."
        )
    return setting
