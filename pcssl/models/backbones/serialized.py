"""Attention within runs of voxels along space-filling curves, as in Point Transformer V3."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError
from pcssl.ops.sparse.curves import BITS, hilbert_order, z_order
from pcssl.structures.point_batch import bounds_of

from .sparse import SparseConv

CURVES = ("z", "z-trans", "hilbert", "hilbert-trans")


class Chunks(NamedTuple):
    """Serialised patches: runs of voxels along a space-filling curve, which attend together."""

    groups: list[Tensor]  # voxel rows, each `[chunks, length]`
    inverse: Tensor  # [voxels]: each voxel's index in the flattened groups


def chunks_along(grid: ops.Grid, curve: int, length: int, fitted: bool = False) -> Chunks:
    """Sort the voxels along curve number `curve`, and cut each cloud into chunks of `length`.

    A cloud's last chunk overlaps the one before it. A shorter cloud is one chunk.

    Args:
        fitted: Hilbert's curve has just enough bits for each cloud, as in Pointcept, and not 16.
    """
    if (name := ("chunks", curve, length, fitted)) in grid.memory:
        return grid.memory[name]
    is_hilbert, axes = curve >= 2, [1, 0, 2] if curve % 2 else [0, 1, 2]
    clouds = [cloud - cloud.amin(dim=0) for cloud in grid.cells[:, 1:][:, axes].split(grid.sizes)]
    cells = torch.cat(list(map(_as_with_fewest_bits, clouds)) if fitted and is_hilbert else clouds)
    encode = hilbert_order if is_hilbert else z_order
    codes = grid.cells[:, 0] << 3 * BITS | encode(cells.clamp(max=2**BITS - 1))
    order = codes.argsort(stable=True)
    spans = list(pairwise(bounds_of(grid.sizes)))
    full = [
        order[min(start, end - length) :][:length]
        for first, end in spans
        if end - first >= length
        for start in range(first, end, length)
    ]
    groups = [order[None, first:end] for first, end in spans if end - first < length]
    groups += [torch.stack(full)] if full else []
    rows = torch.cat([group.flatten() for group in groups])
    indices = torch.arange(len(rows), device=rows.device)
    inverse = order.scatter_reduce(0, rows, indices, "amin", include_self=False)
    return grid.memory.setdefault(name, Chunks(groups, inverse))


def _as_with_fewest_bits(cells: Tensor) -> Tensor:
    """Each leading zero bit turns the axes of Hilbert's curve once. This turns them back."""
    bits = torch.frexp(cells.amax().float() + 1).exponent
    return cells[:, (torch.arange(3, device=cells.device) + BITS - bits) % 3]


def _rotated(qkv: Tensor, angles: Tensor) -> Tensor:
    """Rotary positions: turn q and k by the `[voxels, 3 axes, pairs]` angles, in every head."""
    heads = qkv.view(len(qkv), 3, -1, 3, 2, angles.shape[2])
    (first, second), angles = heads[:, :2].unbind(4), angles[:, None, None]
    cos, sin = angles.cos(), angles.sin()
    turned = torch.stack([first * cos - second * sin, second * cos + first * sin], dim=4)
    return torch.cat([turned.to(qkv.dtype), heads[:, 2:]], dim=1).flatten(1)


class SerializedBlock(nn.Module):
    """A convolution for the position, attention within chunks, and an MLP, each as a residual."""

    def __init__(self, width: int, head_width: int, mlp_ratio: float, drop_path: float) -> None:
        from timm.layers import DropPath, Mlp

        super().__init__()
        self.head_width = head_width
        self.conv = SparseConv(width, width, 3, bias=True)
        self.position = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.proj = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), Mlp(width, int(mlp_ratio * width)))
        self.drop_path = DropPath(drop_path)  # drops single voxels, as in the authors' code

    def forward(
        self, features: Tensor, grid: ops.Grid, chunks: Chunks, angles: Tensor | None = None
    ) -> Tensor:
        features = features + self.position(self.conv(features, grid))
        qkv, attended = self.qkv(features), []
        if angles is not None:
            qkv = _rotated(qkv, angles)
        for rows in chunks.groups:
            heads = qkv.index_select(0, rows.flatten()).view(*rows.shape, 3, -1, self.head_width)
            out = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
            attended.append(out.transpose(1, 2).reshape(rows.numel(), -1))
        gathered = torch.cat(attended).index_select(0, chunks.inverse)
        features = features + self.drop_path(self.proj(gathered))
        return features + self.drop_path(self.mlp(features))


def serialized_stages(
    widths: Sequence[int],
    depths: Sequence[int],
    head_width: int,
    mlp_ratio: float,
    drop_path: float,
    is_decoder: bool = False,
) -> nn.ModuleList:
    """The blocks of each level, fine to coarse. Stochastic depth rises towards the coarsest."""
    if any(width < 1 or width % head_width for width in widths):
        raise PcsslError(f"The backbone's widths must be multiples of head_width, {head_width}.")
    rates = torch.linspace(0, drop_path, sum(depths), device="cpu").split(list(depths))
    return nn.ModuleList(
        nn.ModuleList(
            SerializedBlock(width, head_width, mlp_ratio, rate)
            for rate in stage.tolist()[:: -1 if is_decoder else 1]
        )
        for width, stage in zip(widths, rates, strict=True)
    )
