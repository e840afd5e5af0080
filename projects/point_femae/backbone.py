"""Point-MAE's Transformer with a local enhancement module after each block."""

from typing import Any

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import require_positive
from pcssl.models.backbones import PatchBackbone, PointTransformer
from pcssl.models.backbones.dgcnn import EdgeConv
from pcssl.models.initialization import init_normal
from pcssl.models.layers import Dense
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput


class _LocalEnhancement(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.edges = nn.LayerNorm(width), EdgeConv(width, (width,))
        self.out = Dense(width, width, "leaky_relu", bias=False)

    def forward(self, tokens: Tensor, neighbors: Tensor) -> Tensor:
        return tokens + self.out(self.edges(self.norm(tokens), neighbors))


@MODELS.register_module()
class LocalTransformer(PointTransformer):
    """Point-FEMAE's encoder: after each block, an EdgeConv over the nearest patches.

    Args:
        k: Number of patches, a token's own among them, that its EdgeConv reads.
        variant, drop_path, init_std: As in `PointTransformer`.
    """

    capabilities = PatchBackbone.capabilities | {"local_modules"}
    # A fine-tuning recipe's class token and stochastic depth are not meant for this network.
    free_settings = ("num_patches", "patch_size", "num_levels", "init_std", "k")

    def __init__(
        self,
        k: int = 20,
        variant: str = "point_mae",
        drop_path: float = 0.0,
        init_std: float | str | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(variant=variant, drop_path=drop_path, init_std=init_std, **inherited)
        require_positive(k=k)
        self.k, width = k, self.level_widths[-1]
        self.local = nn.ModuleList(_LocalEnhancement(width) for _ in self.blocks)
        init_normal(self.local, init_std)

    def encode(self, tokens: Tensor, centers: Tensor, after_block: Any = None) -> BackboneOutput:
        count = centers.shape[1]
        neighbors = ops.knn_indices(centers, centers, min(self.k, count))

        def enhance(index: int, tokens: Tensor) -> Tensor:
            patches = self.local[index](tokens[:, -count:], neighbors)
            return torch.cat([tokens[:, :-count], patches], dim=1)

        return super().encode(tokens, centers, enhance)

    def encode_globally(self, tokens: Tensor, centers: Tensor) -> BackboneOutput:
        """By the blocks alone."""
        return super().encode(tokens, centers)
