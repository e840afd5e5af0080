"""The photograph module and the image generator."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.errors import require_positive
from pcssl.models.attention import require_divisible_by_heads
from pcssl.models.backbones import Backbone
from pcssl.models.heads import Head
from pcssl.registry import MODELS


def _mlp(in_width: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(in_width, in_width), nn.GELU(), nn.Linear(in_width, width))


@MODELS.register_module()
class PhotographDecoder(Head):
    """One query for each cell of a picture attends to a cloud's features, and is then upsampled.

    Args:
        in_width: Width of the backbone's local features. A task sets it.
        width: Width of the queries.
        depth: Number of blocks, each with self-attention, cross-attention and an MLP.
        num_heads: Number of attention heads.
        mlp_ratio: Hidden width of a block's MLP, as a multiple of the block's width.
        dropout: Dropout rate in the blocks.
        cells: Side of the grid of queries.
        strides: Each transposed convolution enlarges the picture so many times, and halves the
            width.
    """

    needs = ("levels",)

    def __init__(
        self,
        in_width: int,
        width: int = 256,
        depth: int = 6,
        num_heads: int = 8,
        mlp_ratio: float = 4.0,
        dropout: float = 0.1,
        cells: int = 7,
        strides: Sequence[int] = (4, 2, 2, 2),
    ) -> None:
        super().__init__()
        require_divisible_by_heads(width, num_heads, "head", "model.head.num_heads")
        require_positive(cells=cells, strides=min(strides) - 1, width=width >> len(strides) - 1)
        self.cells, self.size = cells, cells * prod(strides)
        self.memory, self.query = _mlp(in_width + 3, width), _mlp(8, width)
        settings = width, num_heads, int(mlp_ratio * width), dropout, "gelu"
        self.blocks = nn.ModuleList(
            nn.TransformerDecoderLayer(*settings, batch_first=True, norm_first=True)
            for _ in range(depth)
        )
        widths = [*(width >> layer for layer in range(len(strides))), 3]
        self.generator = nn.Sequential()
        for before, after, stride in zip(widths, widths[1:], strides, strict=False):
            self.generator.extend(
                [nn.ConvTranspose2d(before, after, stride + 1, stride, 1, 1), nn.ReLU(inplace=True)]
            )
        self.generator[-1] = nn.Sigmoid()

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.local_width}

    def rays(self, axes: Tensor) -> Tensor:
        """`[..., cells², 8]` for `[..., 3, 3]` axes of cameras, to the right, down and ahead.

        A cell has the point at which its ray passes the origin, the ray's direction, and its place.
        """
        steps = (2 * torch.arange(self.cells, device=axes.device) + 1) / self.cells - 1
        places = torch.cartesian_prod(steps, steps).flip(1).expand(*axes.shape[:-2], -1, -1)
        points = (places[..., None] * axes[..., None, :2, :]).sum(dim=-2)
        return torch.cat([points, axes[..., 2:, :].expand_as(points), places], dim=-1)

    def forward(self, features: Tensor, points: Tensor, axes: Tensor) -> Tensor:
        """`[B, V, 3, size, size]`, from features at `[B, M, 3]` points, for `[B, V, 3, 3]` axes."""
        memory = self.memory(torch.cat([features, points], dim=2))
        memory = memory.repeat_interleave(axes.shape[1], dim=0)
        queries = self.query(self.rays(axes)).flatten(0, 1).float()
        for block in self.blocks:
            queries = block(queries, memory)
        pictures = self.generator(queries.mT.unflatten(2, (self.cells, self.cells)))
        return pictures.unflatten(0, axes.shape[:2]).float()
