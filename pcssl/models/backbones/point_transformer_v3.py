"""Point Transformer V3 (Wu et al., 2024)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError, require_positive, require_share
from pcssl.ops.sparse.curves import BITS, hilbert_order, z_order
from pcssl.registry import MODELS
from pcssl.structures.point_batch import bounds_of

from .sparse import NormalizedConv, SparseConv, VoxelBackbone, normalized

_NORM = {"eps": 1e-3, "momentum": 0.01}
_CURVES = [(curve, axes) for curve in (z_order, hilbert_order) for axes in ([0, 1, 2], [1, 0, 2])]


class Chunks(NamedTuple):
    """Serialised patches: runs of voxels along a space-filling curve, which attend together."""

    groups: list[Tensor]  # voxel rows, each `[chunks, length]`
    inverse: Tensor  # [voxels]: each voxel's index in the flattened groups


def chunks_along(grid: ops.Grid, curve: int, length: int) -> Chunks:
    """Sort the voxels along curve number `curve`, and cut each cloud into chunks of `length`.

    A cloud's last chunk overlaps the one before it. A shorter cloud is one chunk.
    """
    if (name := ("chunks", curve, length)) in grid.memory:
        return grid.memory[name]
    encode, axes = _CURVES[curve]
    cells = torch.cat([cloud - cloud.amin(dim=0) for cloud in grid.cells[:, 1:].split(grid.sizes)])
    codes = grid.cells[:, 0] << 3 * BITS | encode(cells[:, axes].clamp(max=2**BITS - 1))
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


class _Block(nn.Module):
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

    def forward(self, features: Tensor, grid: ops.Grid, chunks: Chunks) -> Tensor:
        features = features + self.position(self.conv(features, grid))
        qkv, attended = self.qkv(features), []
        for rows in chunks.groups:
            heads = qkv.index_select(0, rows.flatten()).view(*rows.shape, 3, -1, self.head_width)
            out = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
            attended.append(out.transpose(1, 2).reshape(rows.numel(), -1))
        gathered = torch.cat(attended).index_select(0, chunks.inverse)
        features = features + self.drop_path(self.proj(gathered))
        return features + self.drop_path(self.mlp(features))


class _Projection(nn.Module):
    """Linear layer, optional max pooling into `count` coarser voxels, batch norm and GELU."""

    def __init__(self, in_width: int, width: int, **norm: Any) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(in_width, width), nn.BatchNorm1d(width, **norm)

    def forward(self, features: Tensor, rows: Tensor | None = None, count: int = 0) -> Tensor:
        features = self.linear(features)
        if rows is not None:
            features = ops.grid_pool(features, rows, count, "max")
        return functional.gelu(normalized(self.norm, features))


@MODELS.register_module()
class PointTransformerV3(VoxelBackbone):
    """Point Transformer V3: a U-Net that attends within serialised chunks of voxels.

    The defaults are the paper's. Its levels are those of the decoder, fine to coarse, and then the
    encoder's last.

    Args:
        widths: Width of each encoder stage, fine to coarse.
        depths: Number of blocks in each encoder stage.
        decoder_widths, decoder_depths: The same for the decoder, which has one stage fewer.
        head_width: Width of one attention head.
        chunk_size: Number of consecutive voxels on a curve that attend to each other (the paper's
            patch size).
        mlp_ratio: Hidden width of a block's MLP, as a multiple of the block's width.
        drop_path: Stochastic depth rate of the last block. It rises linearly from 0.
        norm_momentum: Momentum of batch normalisation.
    """

    free_settings = (*VoxelBackbone.free_settings, "chunk_size", "drop_path", "norm_momentum")

    def __init__(
        self,
        widths: Sequence[int] = (32, 64, 128, 256, 512),
        depths: Sequence[int] = (2, 2, 2, 6, 2),
        decoder_widths: Sequence[int] = (64, 64, 128, 256),
        decoder_depths: Sequence[int] = (2, 2, 2, 2),
        head_width: int = 16,
        chunk_size: int = 1024,
        mlp_ratio: float = 4.0,
        drop_path: float = 0.3,
        norm_momentum: float = 0.01,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(head_width=head_width, chunk_size=chunk_size)
        require_share(drop_path=drop_path)
        if not len(widths) == len(depths) == len(decoder_widths) + 1 == len(decoder_depths) + 1:
            raise PcsslError(
                "model.backbone.widths and depths must list as many levels, and decoder_widths "
                "and decoder_depths one fewer."
            )
        if any(width < 1 or width % head_width for width in (*widths, *decoder_widths)):
            raise PcsslError(
                f"The backbone's widths must be multiples of head_width, {head_width}."
            )
        self.chunk_size, norm = chunk_size, _NORM | {"momentum": norm_momentum}

        def stages(dims: Sequence[int], counts: Sequence[int], step: int) -> nn.ModuleList:
            rates = torch.linspace(0, drop_path, sum(counts), device="cpu").split(list(counts))
            return nn.ModuleList(
                nn.ModuleList(
                    _Block(width, head_width, mlp_ratio, rate) for rate in stage.tolist()[::step]
                )
                for width, stage in zip(dims, rates, strict=True)
            )

        self.declare_levels((*decoder_widths, widths[-1]))
        self.stem = NormalizedConv(self.input_width, widths[0], 5, **norm)
        self.encoder = stages(widths, depths, 1)
        self.decoder = stages(decoder_widths, decoder_depths, -1)
        self.pools, self.unpools, self.skips = (
            nn.ModuleList(_Projection(first, second, **norm) for first, second in pairs)
            for pairs in (
                pairwise(widths),
                zip(self.level_widths[1:], decoder_widths, strict=True),
                zip(widths, decoder_widths, strict=False),
            )
        )

    def encode(self, features: Tensor, grid: ops.Grid) -> list[tuple[ops.Grid, Tensor]]:
        count = len(_CURVES)
        curves = [
            torch.randperm(count).tolist() if self.training else range(count) for _ in self.encoder
        ]

        def run(blocks: Any, features: Tensor, grid: ops.Grid, depth: int) -> Tensor:
            for index, block in enumerate(blocks):
                chunks = chunks_along(grid, curves[depth][index % count], self.chunk_size)
                features = block(features, grid, chunks)
            return features

        features = run(self.encoder[0], functional.gelu(self.stem(features, grid)), grid, 0)
        skips = []
        for depth, pool in enumerate(self.pools, 1):
            coarse, rows = grid.coarser()
            skips.append((grid, features, rows))
            grid, features = coarse, pool(features, rows, len(coarse))
            features = run(self.encoder[depth], features, grid, depth)
        levels = [(grid, features)]
        for depth, (grid, skip, rows) in reversed(list(enumerate(skips))):
            unpooled = self.unpools[depth](levels[-1][1]).index_select(0, rows)
            joined = self.skips[depth](skip) + unpooled
            levels.append((grid, run(self.decoder[depth], joined, grid, depth)))
        return levels[::-1]
