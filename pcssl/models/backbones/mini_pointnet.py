"""The small PointNet that turns a patch into a token."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops


class MiniPointNet(nn.Module):
    """Two per-point MLPs, the second of which also sees the patch's maximum of the first."""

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
        """`[B, G, K, C]` to `[B, G, out_width]`, or to the tokens at `[B, V]` `wanted`."""
        layout = patches.shape[:3]
        *early, widen = cast(Any, self.first)
        norm, activation, last = cast(Any, self.second)
        hidden = patches.flatten(0, 2)
        for layer in early:
            hidden = layer(hidden)
        hidden = hidden.unflatten(0, layout)
        # W(max ‖ point) = W₁ max + W₂ point. The first term is needed once a patch, and in the
        # second, two linear layers follow each other and are one.
        of_max, of_point = self.join.weight.chunk(2, dim=1)
        largest = ops.linear_max(hidden, widen.weight, widen.bias)
        shared = functional.linear(largest, of_max, self.join.bias + of_point @ widen.bias)
        joined = functional.linear(hidden.flatten(0, 2), of_point @ widen.weight)
        joined = joined.unflatten(0, layout) + shared[:, :, None]
        # All patches count in the statistics, whichever are wanted.
        joined = norm(joined.flatten(0, 2))
        if wanted is not None:
            firsts = torch.arange(len(wanted), device=wanted.device)[:, None] * layout[1]
            chosen = (wanted + firsts).flatten()
            joined = joined.unflatten(0, (-1, layout[2])).index_select(0, chosen)
        joined = activation(joined).view(layout[0], -1, layout[2], joined.shape[-1])
        return ops.linear_max(joined, last.weight, last.bias)
