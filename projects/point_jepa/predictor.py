"""The narrow Transformer that predicts the targets from the context."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.models.attention import require_divisible_by_heads, transformer_blocks
from pcssl.models.backbones import Backbone
from pcssl.models.backbones.transformer import position_mlp
from pcssl.models.heads import Head
from pcssl.registry import MODELS


@MODELS.register_module()
class TokenPredictor(Head):
    """Point-JEPA's predictor. Its positions are added once, and not before every block.

    Args:
        in_width: Width of the encoder's tokens, and of the predictions. A task sets it.
        width: Width of the predictor.
        depth, num_heads, mlp_ratio, drop_path, dropout, attention_dropout: As in
            `PointTransformer`.
        loss: Config of `self.loss`. By default `SmoothL1Loss` with a `beta` of 2.
    """

    needs = ("levels",)

    def __init__(
        self,
        in_width: int,
        width: int = 192,
        depth: int = 6,
        num_heads: int = 6,
        mlp_ratio: float = 4.0,
        drop_path: float = 0.25,
        dropout: float = 0.1,
        attention_dropout: float = 0.05,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss or {"type": "SmoothL1Loss", "beta": 2.0})
        require_divisible_by_heads(width, num_heads, "predictor", "model.head.num_heads")
        self.narrow, self.position = nn.Linear(in_width, width), position_mlp(width)
        self.mask_token = nn.Parameter(torch.zeros(1, 1, width))
        self.blocks = transformer_blocks(
            width, depth, num_heads, mlp_ratio, drop_path, 0.0, True, dropout, attention_dropout
        )
        self.norm, self.widen = nn.LayerNorm(width), nn.Linear(width, in_width)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.level_widths[-1]}

    def forward(self, context: Tensor, context_centers: Tensor, target_centers: Tensor) -> Tensor:
        """`[B, runs, T, in_width]` at `[B, runs, T, 3]` centres. No run sees another."""
        runs, length = target_centers.shape[1:3]
        known = self.narrow(context).float() + self.position(context_centers)
        wanted = self.mask_token + self.position(target_centers)
        tokens = torch.cat([known[:, None].expand(-1, runs, -1, -1), wanted], dim=2).flatten(0, 1)
        for block in self.blocks:
            tokens = block(tokens)
        return self.widen(self.norm(tokens[:, -length:])).unflatten(0, (-1, runs))
