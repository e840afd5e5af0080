"""3DETR's own encoder (Misra et al., 2021)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import require_positive, require_share
from pcssl.models.attention import require_divisible_by_heads
from pcssl.models.initialization import init_linear_layers
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone
from .pointnet2 import SetAbstraction
from .transformer import attention_mask


@MODELS.register_module()
class SceneTransformer(Backbone):
    """3DETR's encoder: a set abstraction, then Transformer blocks without positional embedding.

    Args:
        num_patches: Number of patches, centred on farthest points.
        patch_size: Number of points in a patch.
        radius: Ball-query radius of a patch.
        widths: MLP widths of the set abstraction. The last is also the width of the blocks.
        depth: Number of Transformer blocks.
        num_heads: Number of attention heads.
        mlp_ratio: Hidden width of a block's MLP, as a multiple of the block's width.
        dropout: Dropout rate in the blocks.
        attention_radii: A token attends only to those within this distance. The blocks are divided
            evenly among the radii. Empty means global attention.
        halving: After the first block, keep half of the tokens by a second set abstraction, of
            twice the radius. With `attention_radii`, this makes 3DETR-m.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
        init: Initialisation of the set abstractions, by the names that `PointNet` takes.
        block_init: The same for the blocks.
    """

    capabilities = frozenset({"pooled", "levels"})
    free_settings = (
        *("num_patches", "patch_size", "attention_radii", "dropout"),
        *("init", "block_init"),
    )
    pools_levels = True
    capturable = True

    def __init__(
        self,
        num_patches: int = 2048,
        patch_size: int = 64,
        radius: float = 0.2,
        widths: Sequence[int] = (64, 128, 256),
        depth: int = 3,
        num_heads: int = 4,
        mlp_ratio: float = 0.5,
        dropout: float = 0.1,
        attention_radii: Sequence[float] = (),
        halving: bool = False,
        channels: Mapping[str, int] | None = None,
        init: str | None = None,
        block_init: str | None = None,
    ) -> None:
        from timm.models.vision_transformer import Block

        super().__init__(channels)
        width = widths[-1] if widths else 0
        require_positive(num_patches=num_patches, depth=depth, widths=width, num_heads=num_heads)
        require_positive(attention_radii=min((1, *attention_radii)))
        require_share(dropout=dropout)
        require_divisible_by_heads(width, num_heads)
        self.num_patches, self.attention_radii = num_patches, attention_radii
        self.tokens = SetAbstraction(self.in_width - 3, radius, patch_size, widths, scaled=True)
        settings = {"proj_drop": dropout, "attn_drop": dropout, "norm_layer": nn.LayerNorm}
        self.blocks = nn.ModuleList(
            Block(width, num_heads, mlp_ratio, qkv_bias=True, act_layer=nn.ReLU, **settings)
            for _ in range(depth)
        )
        self.halve = None
        if halving:
            self.halve = SetAbstraction(width, 2 * radius, 32, (width,) * 3, scaled=True)
        self.level_widths, self.pooled_width = (width,), 2 * width
        init_linear_layers(self.tokens, init)
        init_linear_layers(self.blocks, block_init)
        if self.halve is not None:
            init_linear_layers(self.halve, init)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        inputs = batch.dense(), self.dense_inputs(batch)[..., 3:]
        centers, tokens = _downsample(self.tokens, *inputs, self.num_patches)
        radii = self.attention_radii
        for index, block in enumerate(self.blocks):
            radius = radii[index * len(radii) // len(self.blocks)] if radii else None
            tokens = block(tokens, attn_mask=attention_mask(centers, radius) if radius else None)
            if self.halve is not None and index == 0:
                count = (self.num_patches + 1) // 2
                centers, tokens = _downsample(self.halve, centers, tokens, count)
        pooled = torch.cat([tokens.mean(dim=1), tokens.amax(dim=1)], dim=1)
        return BackboneOutput(pooled, [FeatureLevel.from_dense(centers, tokens)])


def _downsample(
    layer: SetAbstraction, points: Tensor, features: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    centers = gather(points, ops.farthest_point_sample(points, count))
    return centers, layer(centers, points, features).float()
