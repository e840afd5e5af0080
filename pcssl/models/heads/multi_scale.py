"""The decoder of Point-M2AE and I2P-MAE."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.models.attention import transformer_blocks
from pcssl.models.backbones import Backbone
from pcssl.models.backbones.transformer import position_mlp
from pcssl.models.initialization import init_linear_layers
from pcssl.models.layers import MLP
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput

from .base import Head


@MODELS.register_module()
class MultiScaleDecoder(Head):
    """Point-M2AE's decoder: one Transformer block on each of the two coarsest scales.

    Args:
        widths: Widths of those two scales, the finer first. The task takes them from the backbone.
        points: Number of points to predict for each token of the finer scale.
        num_heads: Number of attention heads.
        mlp_ratio: Hidden width of a block's MLP, as a multiple of the block's width.
        drop_path: Stochastic depth rate of the finer block. The coarser has none.
        xavier: Use Xavier initialisation in the blocks, not PyTorch's.
    """

    needs = ("scales",)

    def __init__(
        self,
        widths: Sequence[int],
        points: int = 16,
        num_heads: int = 6,
        mlp_ratio: float = 4.0,
        drop_path: float = 0.0,
        xavier: bool = False,
    ) -> None:
        super().__init__()
        fine, coarse = widths
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, coarse))
        self.positions = nn.ModuleList(map(position_mlp, widths))
        self.blocks = nn.ModuleList(
            transformer_blocks(width, 1, num_heads, mlp_ratio, rate, rate)[0]
            for width, rate in ((fine, drop_path), (coarse, 0.0))
        )
        if xavier:
            init_linear_layers(self.blocks, nn.init.xavier_uniform_)
        self.join = MLP((fine + coarse, int(mlp_ratio * fine), fine))
        self.to_points = nn.Sequential(nn.LayerNorm(fine), nn.Linear(fine, 3 * points))

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"widths": backbone.level_widths[-2:]}

    def forward(self, output: BackboneOutput, visible: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """`[B, G, points, 3]` around the centres of the second coarsest scale, and its tokens."""
        fine, coarse = output.levels[-2:]
        tokens = coarse.dense().where(visible[-1][..., None], self.mask_token)
        tokens = self.blocks[1](tokens + self.positions[1](coarse.dense_coords()))
        upsampled = ops.interpolate(fine.dense_coords(), coarse.dense_coords(), tokens)
        tokens = self.join(torch.cat([fine.dense() * visible[-2][..., None], upsampled], dim=2))
        tokens = self.blocks[0](tokens + self.positions[0](fine.dense_coords()))
        norm, linear = self.to_points
        tokens = norm(tokens)
        return linear(tokens).float().unflatten(2, (-1, 3)), tokens
