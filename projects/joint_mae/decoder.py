"""Blocks that both modalities share, followed by blocks for each."""

from typing import Any

import torch
from torch import Tensor, nn

from pcssl.models.attention import require_divisible_by_heads, transformer_blocks
from pcssl.models.backbones import Backbone
from pcssl.models.backbones.transformer import position_mlp
from pcssl.models.heads import Head
from pcssl.registry import MODELS


class _Modality(nn.Module):
    def __init__(self, blocks: nn.ModuleList, width: int, out_width: int) -> None:
        super().__init__()
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.position, self.blocks = position_mlp(width), blocks
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, out_width))

    def with_mask_tokens(self, visible: Tensor, places: Tensor) -> Tensor:
        hidden = self.mask_token.expand(len(visible), places.shape[1] - visible.shape[1], -1)
        return torch.cat([visible, hidden], dim=1) + self.position(places)

    def forward(self, tokens: Tensor, num_visible: int) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens)
        return self.out(tokens[:, num_visible:]).float()


@MODELS.register_module()
class JointDecoder(Head):
    """Joint-MAE's decoder, which predicts the hidden patches' points and the hidden cells' pixels.

    Args:
        in_width, patch_size, cell_pixels: A task sets them.
        shared_depth: Number of blocks on the tokens of both modalities.
        own_depth: Number of blocks that follow for each modality.
        num_heads, mlp_ratio: As in `PatchDecoder`.
    """

    needs = ("patches", "levels")

    def __init__(
        self,
        in_width: int,
        patch_size: int,
        cell_pixels: int,
        shared_depth: int = 1,
        own_depth: int = 1,
        num_heads: int = 6,
        mlp_ratio: float = 4.0,
    ) -> None:
        super().__init__({"type": "ChamferLoss"})
        require_divisible_by_heads(in_width, num_heads, key="model.head.num_heads")
        self.blocks = transformer_blocks(in_width, shared_depth, num_heads, mlp_ratio, 0.0)
        self.points, self.pixels = (
            _Modality(
                transformer_blocks(in_width, own_depth, num_heads, mlp_ratio, 0.0), in_width, n
            )
            for n in (3 * patch_size, cell_pixels)
        )

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.level_widths[-1], "patch_size": backbone.patch_size}

    def forward(
        self, patches: Tensor, centers: Tensor, cells: Tensor, places: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`[B, hidden, K, 3]` points and `[B, hidden, cell_pixels]` pixels.

        Args:
            patches, cells: The visible tokens of each modality.
            centers, places: `[B, all, 3]`: where the visible ones lie, and then the hidden ones.
        """
        parts = (
            self.points.with_mask_tokens(patches, centers),
            self.pixels.with_mask_tokens(cells, places),
        )
        tokens = torch.cat(parts, dim=1)
        for block in self.blocks:
            tokens = block(tokens)
        points = self.points(tokens[:, : centers.shape[1]], patches.shape[1]).unflatten(2, (-1, 3))
        return points, self.pixels(tokens[:, centers.shape[1] :], cells.shape[1])
