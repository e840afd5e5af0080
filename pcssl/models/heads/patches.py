"""The light Transformer that reconstructs masked patches."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.models.attention import require_divisible_by_heads, transformer_blocks
from pcssl.models.backbones import Backbone
from pcssl.models.backbones.transformer import position_mlp
from pcssl.models.initialization import init_linear_layers
from pcssl.registry import MODELS

from .base import Head


class MaskedDecoder(Head):
    """The base of Transformers that predict something for each masked patch. See `PatchDecoder`."""

    needs = ("patches", "levels")

    def __init__(
        self,
        width: int,
        depth: int,
        num_heads: int,
        mlp_ratio: float,
        drop_path: float,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss)
        require_divisible_by_heads(width, num_heads, key="model.head.num_heads")
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.position = position_mlp(width)
        self.blocks = transformer_blocks(width, depth, num_heads, mlp_ratio, drop_path)
        self.norm = nn.LayerNorm(width)

    def decode(self, visible: Tensor, centers: Tensor) -> Tensor:
        """The `[B, G - V, width]` normalised tokens of the masked patches."""
        num_masked = centers.shape[1] - visible.shape[1]
        tokens = torch.cat([visible, self.mask_token.expand(len(visible), num_masked, -1)], dim=1)
        positions = self.position(centers)
        for block in self.blocks:
            tokens = block(tokens + positions)
        return self.norm(tokens[:, -num_masked:])


@MODELS.register_module()
class PatchDecoder(MaskedDecoder):
    """Point-MAE's decoder: a Transformer that predicts the points of masked patches.

    Args:
        in_width: Width of the encoder's tokens, and of the decoder. A task sets it.
        patch_size: Number of points to predict for a patch. A task sets it.
        depth: Number of Transformer blocks.
        num_heads: Number of attention heads.
        mlp_ratio: Hidden width of a block's MLP, as a multiple of the block's width.
        drop_path: Stochastic depth rate of the last block. It rises linearly from 0.
        loss: Config of `self.loss`. By default `ChamferLoss`.

    Example:

        >>> decoder = PatchDecoder(in_width=48, patch_size=32, depth=1)
        >>> decoder(torch.randn(2, 6, 48), centers=torch.randn(2, 16, 3)).shape
        torch.Size([2, 10, 32, 3])
    """

    capturable = True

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
        loss = loss or {"type": "ChamferLoss"}
        super().__init__(in_width, depth, num_heads, mlp_ratio, drop_path, loss)
        self.to_points = nn.Linear(in_width, 3 * patch_size)
        init_linear_layers(self.blocks, nn.init.xavier_uniform_)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.level_widths[-1], "patch_size": backbone.patch_size}

    def forward(self, visible: Tensor, centers: Tensor) -> Tensor:
        """Predict `[B, G - V, K, 3]` points, relative to the centres of the masked patches.

        Args:
            visible: `[B, V, width]` encoded tokens.
            centers: `[B, G, 3]` centres of the visible patches, followed by those of the masked
                ones.
        """
        return self.to_points(self.decode(visible, centers)).unflatten(2, (-1, 3))
