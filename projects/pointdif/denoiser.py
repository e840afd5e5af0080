"""PointDif's condition aggregation and conditional denoising networks."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.models.backbones import Backbone
from pcssl.models.heads import Head
from pcssl.models.heads.decoders import plain_mlp
from pcssl.registry import MODELS


def soft_pool(tokens: Tensor) -> Tensor:
    """`[B, G, C]` to `[B, 1, C]`: the softmax-weighted mean of each channel."""
    return (tokens * tokens.softmax(dim=1)).sum(dim=1, keepdim=True)


class _Gated(nn.Module):
    """A linear layer whose output is gated and shifted by a context vector."""

    def __init__(self, in_width: int, out_width: int, context_width: int) -> None:
        super().__init__()
        self.points, self.gate = nn.Linear(in_width, out_width), nn.Linear(context_width, out_width)
        self.shift = nn.Linear(context_width, out_width, bias=False)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        return self.points(features) * self.gate(context).sigmoid() + self.shift(context)


@MODELS.register_module()
class PointDenoiser(Head):
    """Predicts each point's noise from that point, the timestep and the cloud's condition.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        pool_width: Width of the network that pools the tokens into the condition.
        condition_width: Width of the condition.
        widths: Hidden widths of the per-point denoising network.
        loss: Config of `self.loss`. By default `MSELoss`.
    """

    needs = ("patches", "levels")

    def __init__(
        self,
        in_width: int,
        pool_width: int = 512,
        condition_width: int = 768,
        widths: Sequence[int] = (128, 256, 512, 256, 128),
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss)
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, in_width))
        self.first = plain_mlp((in_width, pool_width, pool_width))
        self.second = plain_mlp((2 * pool_width, pool_width, condition_width))
        self.layers = nn.ModuleList(
            _Gated(*pair, condition_width + 3) for pair in pairwise((3, *widths, 3))
        )

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.level_widths[-1]}

    def condition(self, visible: Tensor, num_masked: int) -> Tensor:
        """`[B, 1, condition_width]`, pooled from visible tokens and `num_masked` mask tokens."""
        tokens = torch.cat([visible, self.mask_token.expand(len(visible), num_masked, -1)], dim=1)
        tokens = self.first(tokens).relu()
        tokens = torch.cat([tokens, soft_pool(tokens).expand_as(tokens)], dim=2)
        return soft_pool(self.second(tokens).relu())

    def forward(self, noisy: Tensor, betas: Tensor, condition: Tensor) -> Tensor:
        """Predict the noise of `[B, T, N, 3]` points, at T timesteps with these `[B, T]` betas."""
        times = torch.stack([betas, betas.sin(), betas.cos()], dim=2)
        context = torch.cat([times, condition.expand(-1, betas.shape[1], -1)], dim=2)[:, :, None]
        *early, last = self.layers
        hidden = noisy
        for layer in early:
            hidden = functional.leaky_relu(layer(hidden, context))
        return noisy + last(hidden, context).float()
