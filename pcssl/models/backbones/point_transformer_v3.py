"""Point Transformer V3 (Wu et al., 2024)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError, require_positive, require_share
from pcssl.registry import MODELS

from .serialized import CURVES, chunks_along, serialized_stages
from .sparse import NormalizedConv, VoxelBackbone, normalized

_NORM = {"eps": 1e-3, "momentum": 0.01}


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
        self.chunk_size, norm = chunk_size, _NORM | {"momentum": norm_momentum}
        block = head_width, mlp_ratio, drop_path
        self.declare_levels((*decoder_widths, widths[-1]))
        self.stem = NormalizedConv(self.input_width, widths[0], 5, **norm)
        self.encoder = serialized_stages(widths, depths, *block)
        self.decoder = serialized_stages(decoder_widths, decoder_depths, *block, is_decoder=True)
        self.pools, self.unpools, self.skips = (
            nn.ModuleList(_Projection(first, second, **norm) for first, second in pairs)
            for pairs in (
                pairwise(widths),
                zip(self.level_widths[1:], decoder_widths, strict=True),
                zip(widths, decoder_widths, strict=False),
            )
        )

    def encode(self, features: Tensor, grid: ops.Grid) -> list[tuple[ops.Grid, Tensor]]:
        count = len(CURVES)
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
