"""The standard Transformer on point patches, as in Point-BERT and Point-MAE."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pcssl.errors import require_choice, require_positive
from pcssl.models.attention import require_divisible_by_heads, transformer_blocks
from pcssl.models.initialization import init_normal
from pcssl.ops.points.packing import squared_distances
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel

from .base import PatchBackbone
from .mini_pointnet import MiniPointNet

_VARIANTS = ("point_bert", "point_mae")
# From a block's number and its output to the next block's input.
AfterBlock = Callable[[int, Tensor], Tensor]


def position_mlp(width: int, hidden_width: int = 128) -> nn.Module:
    """The learned positional embedding, from `[..., 3]` to `[..., width]`."""
    return nn.Sequential(nn.Linear(3, hidden_width), nn.GELU(), nn.Linear(hidden_width, width))


def attention_mask(centers: Tensor, radius: float, class_token: bool = False) -> Tensor:
    """Additive `[B, 1, tokens, tokens]` mask of pairs beyond `radius`. A class token is exempt."""
    far = squared_distances(centers, centers) >= radius**2
    mask = torch.zeros_like(far, dtype=torch.float32).masked_fill_(far, -torch.inf)
    return nn.functional.pad(mask, (int(class_token), 0) * 2)[:, None]


@MODELS.register_module()
class PointTransformer(PatchBackbone):
    """The standard Transformer on point patches, as in Point-BERT and Point-MAE.

    The defaults are the papers' size.

    Args:
        variant: In `point_mae` the mini-PointNet ends at `width`. In `point_bert` it ends at
            `embed_widths[1]`, and a linear layer follows.
        width: Width of the tokens.
        depth: Number of Transformer blocks.
        num_heads: Number of attention heads.
        mlp_ratio: Hidden width of a block's MLP, as a multiple of the block's width.
        embed_widths: The mini-PointNet's three hidden widths.
        num_patches: Number of patches, centred on farthest points.
        patch_size: Number of points in a patch.
        drop_path: Stochastic depth rate of the last block. It rises linearly from 0.
        class_token: Whether to add a class token; by default only in `point_bert`. The pooled
            vector concatenates it (or else the mean token) with the maximum over patch tokens.
        num_levels: Return the tokens of this many evenly spaced blocks, the last among them.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
        init_std: Draw the linear layers' weights from a normal of this standard deviation (0.02 in
            Point-MAE). In a narrow network that makes the untrained control needlessly poor. None
            keeps PyTorch's initialisation, or with `--pretrained` the checkpoint's setting;
            `"pytorch"` keeps it in both cases.
        position_unit: Patch centres are divided by this length before the positional embedding, for
            scenes.
        attention_radii: A token attends only to those within this distance. The blocks are divided
            evenly among the radii. Empty means global attention.
        class_token_std, class_position_std: Standard deviations of the initial class token and of
            its positional embedding.
        patch_radius: Take a patch's points from a ball of this radius, as TAP does.
        qkv_bias: Give the queries, keys and values a bias, as Point-JEPA does.
        dropout: Dropout rate after the attention and after both layers of a block's MLP.
        attention_dropout: Dropout rate of the attention's weights.
    """

    free_settings: ClassVar[tuple[str, ...]] = (
        *("num_patches", "patch_size", "drop_path", "class_token", "num_levels"),
        *("position_unit", "attention_radii", "init_std", "class_token_std", "class_position_std"),
        *("dropout", "attention_dropout", "patch_radius"),
    )
    # With "blocks", a method may run `blocks` and `norm` itself, on tokens of any kind.
    capabilities = PatchBackbone.capabilities | {"blocks"}
    optional_tensors = ("class_token", "class_position")
    pools_levels = True
    capturable = True

    def __init__(
        self,
        variant: str = "point_bert",
        width: int = 384,
        depth: int = 12,
        num_heads: int = 6,
        mlp_ratio: float = 4.0,
        embed_widths: Sequence[int] = (128, 256, 512),
        num_patches: int = 64,
        patch_size: int = 32,
        drop_path: float = 0.1,
        class_token: bool | None = None,
        num_levels: int = 1,
        channels: Mapping[str, int] | None = None,
        init_std: float | str | None = None,
        position_unit: float = 1.0,
        attention_radii: Sequence[float] = (),
        class_token_std: float = 0.02,
        class_position_std: float = 0.02,
        patch_radius: float | None = None,
        qkv_bias: bool = False,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
    ) -> None:
        super().__init__(channels)
        require_choice("model.backbone.variant", variant, _VARIANTS)
        require_divisible_by_heads(width, num_heads)
        require_positive(
            depth=depth, num_levels=num_levels, num_patches=num_patches, patch_size=patch_size
        )
        self.num_patches, self.patch_size = num_patches, patch_size
        require_positive(position_unit=position_unit, attention_radii=min((1, *attention_radii)))
        self.position_unit, self.attention_radii = position_unit, attention_radii
        require_positive(patch_radius=1 if patch_radius is None else patch_radius)
        self.least_points, self.patch_radius = patch_size, patch_radius
        self.out_blocks = {depth - 1 - depth * level // num_levels for level in range(num_levels)}
        self.pooled_width = 2 * width
        self.level_widths = (width,) * len(self.out_blocks)

        bert = variant == "point_bert"
        token_width = embed_widths[1] if bert else width
        self.patch_net = MiniPointNet(self.in_width, embed_widths, token_width)
        self.widen = nn.Linear(token_width, width) if bert else nn.Identity()
        self.position = position_mlp(width)
        self.blocks = transformer_blocks(
            width, depth, num_heads, mlp_ratio, drop_path, 0.0, qkv_bias, dropout, attention_dropout
        )
        self.norm = nn.LayerNorm(width)
        self.has_class_token = bert if class_token is None else class_token
        if self.has_class_token:
            self.class_token = nn.Parameter(class_token_std * torch.randn(1, 1, width))
            self.class_position = nn.Parameter(class_position_std * torch.randn(1, 1, width))
        init_normal(self, init_std)
        # For an adapter: from the patches' centres to further arguments of every block.
        self.block_inputs: Callable[[Tensor], dict[str, Tensor]] | None = None

    @classmethod
    def kept_settings(cls, stored: Mapping[str, Any]) -> tuple[str, ...]:
        """Fewer balls of the same radius would leave parts of a cloud unseen."""
        return ("num_patches", "patch_size") if stored.get("patch_radius") else ()

    def embed(self, neighbors: Tensor, wanted: Tensor | None = None) -> Tensor:
        return self.widen(self.patch_net(neighbors, wanted))

    def locate(self, coords: Tensor) -> Tensor:
        return self.position(coords / self.position_unit)

    def encode(
        self, tokens: Tensor, centers: Tensor, after_block: AfterBlock | None = None
    ) -> BackboneOutput:
        clouds, patches = centers.shape[:2]
        positions = self.locate(centers)
        tokens = tokens.float()  # the residual stream stays float32 under mixed precision
        if self.has_class_token:
            tokens = torch.cat([self.class_token.expand(clouds, -1, -1), tokens], dim=1)
            positions = torch.cat([self.class_position.expand(clouds, -1, -1), positions], dim=1)
        levels, radii = [], self.attention_radii
        masks = [attention_mask(centers, radius, self.has_class_token) for radius in radii]
        shared = self.block_inputs(centers) if self.block_inputs else {}
        for index, block in enumerate(self.blocks):
            mask = masks[index * len(masks) // len(self.blocks)] if masks else None
            tokens = block(tokens + positions, attn_mask=mask, **shared)
            tokens = tokens if after_block is None else after_block(index, tokens)
            if index in self.out_blocks:
                levels.append(FeatureLevel.from_dense(centers, self.norm(tokens[:, -patches:])))
        tokens = self.norm(tokens)
        summary = tokens[:, 0] if self.has_class_token else tokens.mean(dim=1)
        return BackboneOutput(torch.cat([summary, tokens[:, -patches:].amax(dim=1)], dim=1), levels)
