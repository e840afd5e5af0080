"""PointCNN (Li et al., 2018)."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import require_positive
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone

_LAYERS = ((8, 1, 0, 48), (12, 2, 384, 96), (16, 2, 128, 192), (16, 3, 128, 384))


class _Depthwise(nn.Module):
    """`[..., k, C]` to `[..., C × multiplier]`: weighted sums over the k rows of each channel."""

    def __init__(self, k: int, width: int, multiplier: int) -> None:
        super().__init__()
        deviation = math.sqrt(2 / (k * (width + multiplier)))  # Glorot's, as TensorFlow counts
        self.weight = nn.Parameter(deviation * torch.randn(width, multiplier, k))

    def forward(self, values: Tensor) -> Tensor:
        return torch.einsum("...kc,cmk->...cm", values, self.weight).flatten(-2)


class _Normalized(nn.Module):
    """A layer, then ELU, then batch normalisation: PointCNN's order."""

    def __init__(self, layer: nn.Module, width: int, elu: bool = True) -> None:
        super().__init__()
        self.layer, self.norm, self.elu = layer, nn.BatchNorm1d(width, eps=1e-3), elu

    def forward(self, values: Tensor) -> Tensor:
        values = functional.elu(self.layer(values)) if self.elu else self.layer(values)
        return self.norm(values.flatten(0, -2)).view(values.shape)


def _dense(*widths: int) -> nn.Sequential:
    layers = [nn.Linear(before, after, bias=False) for before, after in pairwise(widths)]
    for layer in layers:
        nn.init.xavier_normal_(layer.weight)
    return nn.Sequential(*(_Normalized(layer, layer.out_features) for layer in layers))


class XConv(nn.Module):
    """Mixes the features of k neighbours by a learned k × k matrix, and then convolves them."""

    def __init__(self, k: int, in_width: int, lifted: int, multiplier: int, width: int) -> None:
        super().__init__()
        self.k, self.lift = k, _dense(3, lifted, lifted)
        self.matrix = nn.ModuleList([_dense(3 * k, k * k)])
        self.matrix.extend(_Normalized(_Depthwise(k, k, k), k * k, elu) for elu in (True, False))
        self.depthwise = _Depthwise(k, lifted + in_width, multiplier)
        self.pointwise = _dense((lifted + in_width) * multiplier, width)

    def forward(self, offsets: Tensor, features: Tensor) -> Tensor:
        """The neighbours' `[B, G, k, 3]` offsets and `[B, G, k, C]` features to `[B, G, width]`."""
        matrices, lifted = offsets.flatten(2), self.lift(offsets)
        for layer in self.matrix:
            matrices = layer(matrices).unflatten(2, (self.k, self.k))
        mixed = matrices @ torch.cat([lifted, features.to(lifted.dtype)], dim=3)
        return self.pointwise(self.depthwise(mixed))


@MODELS.register_module()
class PointCNN(Backbone):
    """X-convolutions, an MLP on each of the last centres, and the mean over them.

    Args:
        layers: For each X-convolution: its neighbours, their dilation, its centres (0 keeps all
            points) and its width.
        last_widths: Widths of the MLP.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
    """

    capabilities = frozenset({"pooled", "levels"})
    capturable = True

    def __init__(
        self,
        layers: Sequence[Sequence[int]] = _LAYERS,
        last_widths: Sequence[int] = (384, 192),
        channels: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(channels)
        self.layers, self.level_widths = layers, tuple(width for *_, width in layers)
        first, last = self.level_widths[0], self.level_widths[-1]
        require_positive(width=min(self.level_widths) // 4, dilation=min(e[1] for e in layers))
        self.stem = _dense(self.in_width - 3, first // 2) if self.channels else nn.Identity()
        in_width, lifted = (first // 2, first // 4) if self.channels else (0, first // 2)
        self.convs = nn.ModuleList([XConv(layers[0][0], in_width, lifted, 4, first)])
        self.convs.extend(
            XConv(k, before, before // 4, math.ceil(width / before), width)
            for (*_, before), (k, _, _, width) in pairwise(layers)
        )
        self.position = _dense(3, last // 4, last // 4)
        self.last, self.pooled_width = _dense(last + last // 4, *last_widths), last_widths[-1]

    def forward(self, batch: PointBatch) -> BackboneOutput:
        points, features, levels = batch.dense(), self.stem(self.dense_inputs(batch)[..., 3:]), []
        for conv, (k, dilation, count, _) in zip(self.convs, self.layers, strict=True):
            centers = points
            if 0 < count < points.shape[1]:
                centers = gather(points, ops.farthest_point_sample(points, count))
            neighbors = ops.knn_indices(centers, points, k * dilation)[..., ::dilation]
            offsets = gather(points, neighbors) - centers[:, :, None]
            grouped = gather(features, neighbors) if features.shape[2] else offsets[..., :0]
            points, features = centers, conv(offsets, grouped)
            levels.append(FeatureLevel.from_dense(points, features))
        joined = torch.cat([self.position(points), features], dim=2)
        return BackboneOutput(self.last(joined).mean(dim=1), levels)
