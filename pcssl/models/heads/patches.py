"""The light Transformer that fills in hidden patches."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError
from pcssl.models.attention import transformer_blocks
from pcssl.models.backbones import Backbone
from pcssl.models.backbones.transformer import position_mlp
from pcssl.models.initialization import init_linear_layers
from pcssl.registry import MODELS

from .base import Head


@MODELS.register_module()
class PatchDecoder(Head):
    """Works at the encoder's width. The defaults are Point-MAE's."""

    needs = ("patches", "levels")

    def __init__(
        self,
        in_width: int,
        patch_size: int,
        depth: int = 4,
        num_heads: int = 6,
        mlp_ratio: float = 4.0,
        drop_path: float = 0.1,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss or {"type": "ChamferLoss"})
        if in_width % num_heads:
            raise PcsslError(
                f"The backbone's width ({in_width}) must be a multiple of model.head.num_heads "
                f"({num_heads})."
            )
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, in_width))
        self.position = position_mlp(in_width)
        self.blocks = transformer_blocks(in_width, depth, num_heads, mlp_ratio, drop_path)
        self.norm = nn.LayerNorm(in_width)
        self.to_points = nn.Linear(in_width, 3 * patch_size)
        init_linear_layers(self.blocks, nn.init.xavier_uniform_)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.level_widths[-1], "patch_size": backbone.patch_size}

    def forward(self, visible: Tensor, centers: Tensor) -> Tensor:
        """`[B, G - V, K, 3]` points around the hidden centres.

        Args:
            visible: `[B, V, width]` encoded tokens.
            centers: `[B, G, 3]`: those tokens' centres, then the hidden ones.
        """
        hidden = centers.shape[1] - visible.shape[1]
        tokens = torch.cat([visible, self.mask_token.expand(len(visible), hidden, -1)], dim=1)
        positions = self.position(centers)
        for block in self.blocks:
            tokens = block(tokens + positions)
        return self.to_points(self.norm(tokens[:, -hidden:])).unflatten(2, (-1, 3))
