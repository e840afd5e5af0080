"""The small PointNet that turns a patch into a token."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.ops.kernels.normalization import can_normalize_in_place, normalize_in_place


class MiniPointNet(nn.Module):
    """Patch embedding: a per-point MLP, a second on (patch maximum ‖ point), then max pooling."""

    def __init__(self, in_width: int, widths: Sequence[int], out_width: int) -> None:
        super().__init__()
        first, local, second = widths
        self.first = nn.Sequential(
            nn.Linear(in_width, first),
            nn.BatchNorm1d(first),
            nn.ReLU(inplace=True),
            nn.Linear(first, local),
        )
        self.join = nn.Linear(2 * local, second)
        self.second = nn.Sequential(
            nn.BatchNorm1d(second), nn.ReLU(inplace=True), nn.Linear(second, out_width)
        )

    def forward(self, patches: Tensor, wanted: Tensor | None = None) -> Tensor:
        """`[B, G, K, C]` to `[B, G, out_width]`, or to the tokens at `[B, V]` indices `wanted`."""
        shape = patches.shape[:3]
        *early, widen = cast(Any, self.first)
        norm, activation, last = cast(Any, self.second)
        hidden = patches.flatten(0, 2)
        hidden = _activated(early[0](hidden), *early[1:])
        hidden = hidden.unflatten(0, shape)
        # W(max ‖ point) = W₁ max + W₂ point. The first term is computed once a patch. In the
        # second, two consecutive linear layers are fused into one.
        max_weight, point_weight = self.join.weight.chunk(2, dim=1)
        maxima = ops.linear_max(hidden, widen.weight, widen.bias)
        shared = functional.linear(maxima, max_weight, self.join.bias + point_weight @ widen.bias)
        joined = functional.linear(hidden.flatten(0, 2), point_weight @ widen.weight)
        joined = (joined.unflatten(0, shape) + shared[:, :, None]).flatten(0, 2)
        # Batch statistics cover all patches, also those that are not returned.
        if wanted is None:
            joined = _activated(joined, norm, activation)
        else:
            offsets = torch.arange(len(wanted), device=wanted.device)[:, None] * shape[1]
            rows = (wanted + offsets).flatten()
            joined = activation(norm(joined).unflatten(0, (-1, shape[2])).index_select(0, rows))
        joined = joined.view(shape[0], -1, shape[2], joined.shape[-1])
        return ops.linear_max(joined, last.weight, last.bias)


def _activated(values: Tensor, norm: nn.Module, relu: nn.Module) -> Tensor:
    if can_normalize_in_place(values, norm):
        return normalize_in_place(values, norm, relu=True)
    return relu(norm(values))
