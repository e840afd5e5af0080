"""Feature expansion, and the repulsion that keeps its points apart."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import require_at_least, require_positive
from pcssl.models.backbones import Backbone
from pcssl.models.heads import Head
from pcssl.models.heads.decoders import plain_mlp
from pcssl.models.initialization import init_linear_layers
from pcssl.registry import MODELS

_NEIGHBORS = 4


def repulsion(points: Tensor, width: float) -> Tensor:
    """Of `[B, N, 3]`: the mean of -d exp(-d² / width²) over each point's four nearest others."""
    distances = ops.knn(points, points, 1 + _NEIGHBORS)[0][..., 1:]
    return -(distances * (-(distances / width).square()).exp()).mean()


@MODELS.register_module()
class Upsampler(Head):
    """PU-Net's head: feature expansion by `ratio` parallel MLPs, then coordinate regression.

    The module `places` regresses the coordinates.

    Args:
        parts: Widths of the parts of `Backbone.features_at`. The task sets them.
        ratio: Number of output points for each input point.
        level_width: Width to which each of those parts is first projected.
        widths: Widths of each expansion MLP.
        residual: Predict each new point's offset from its source point, not its coordinates.
        loss: Config of `self.loss`. By default `EarthMoverLoss`.
        init: Initialisation of the linear layers: `xavier_uniform`, `xavier_normal`,
            `kaiming_normal` or `lecun_uniform`, with zero biases. None keeps PyTorch's.
    """

    needs = ("levels",)

    def __init__(
        self,
        parts: Sequence[int],
        ratio: int = 4,
        level_width: int = 64,
        widths: Sequence[int] = (256, 128),
        residual: bool = False,
        loss: Mapping[str, Any] | None = None,
        init: str | None = None,
    ) -> None:
        super().__init__(loss or {"type": "EarthMoverLoss"})
        require_at_least(2, ratio=ratio)
        require_positive(widths=min(widths, default=0))
        self.parts, self.ratio, self.residual = list(parts), ratio, residual
        self.levels = nn.ModuleList(nn.Linear(width, level_width) for width in parts)
        joined = len(parts) * level_width + 3
        self.branches = nn.ModuleList(plain_mlp((joined, *widths)) for _ in range(ratio))
        self.places = plain_mlp((widths[-1], 64, 3))
        init_linear_layers(self, init)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        pooled = () if backbone.pools_levels else (backbone.pooled_width,)
        return {"parts": (*backbone.level_widths, *pooled)}

    def forward(self, points: Tensor, features: Tensor) -> Tensor:
        """`[B, N, 3]` and their `features_at` to `[B, ratio × N, 3]`."""
        levels = zip(self.levels, features.split(self.parts, dim=2), strict=True)
        joined = torch.cat([*(layer(part).relu() for layer, part in levels), points], dim=2)
        coords = self.places(torch.cat([branch(joined) for branch in self.branches], dim=1).relu())
        return coords.float() + points.repeat(1, self.ratio, 1) * self.residual
