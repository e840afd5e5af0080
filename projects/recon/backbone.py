"""ReCon's Transformer, in which three queries attend to the patch tokens of every layer."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from pcssl.errors import require_positive
from pcssl.models.attention import require_divisible_by_heads, unfused_attention_is_faster
from pcssl.models.backbones import PatchBackbone
from pcssl.models.backbones.mini_pointnet import MiniPointNet
from pcssl.models.backbones.transformer import position_mlp
from pcssl.models.initialization import init_normal
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel

QUERIES = ("class", "image", "text")


class _Stream(nn.Module):
    """One block of the token or the query stream. The caller applies the norm `first`.

    As in the authors' code, residuals are added to the normalised input.
    """

    def __init__(self, width: int, num_heads: int, mlp_ratio: float, drop_path: float) -> None:
        from timm.layers import DropPath, Mlp

        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, num_heads, batch_first=True)
        self.mlp, self.drop = Mlp(width, int(mlp_ratio * width)), DropPath(drop_path)

    def forward(self, normed: Tensor, source: Tensor) -> Tensor:
        unfused = unfused_attention_is_faster(source)  # asking for the weights selects that form
        attended = self.attention(normed, source, source, need_weights=unfused)[0]
        normed = self.second(normed + self.drop(attended))
        return normed + self.drop(self.mlp(normed))


@MODELS.register_module()
class ReConTransformer(PatchBackbone):
    """ReCon's encoder: a Transformer on patches, with a class, an image and a text query.

    The pooled vector concatenates the three queries with the maximum over the patch tokens.

    Args:
        width: Width of the tokens and queries.
        depth: Number of Transformer blocks.
        num_heads: Number of attention heads.
        mlp_ratio: Hidden width of a block's MLP, as a multiple of the block's width.
        embed_widths: The three hidden widths of the mini-PointNet that embeds a patch.
        num_patches: Number of patches, centred on farthest points.
        patch_size: Number of points in a patch.
        drop_path: Stochastic depth rate of the last block. It rises linearly from 0.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
        init_std: Standard deviation of the linear layers' initial weights, as in
            `PointTransformer`.
    """

    capabilities = PatchBackbone.capabilities | {"queries"}
    free_settings = ("num_patches", "patch_size", "drop_path", "init_std")
    # Pre-training sets this, so that the queries' losses do not reach the patches.
    stops_gradient = False

    def __init__(
        self,
        width: int = 384,
        depth: int = 12,
        num_heads: int = 6,
        mlp_ratio: float = 4.0,
        embed_widths: Sequence[int] = (128, 256, 512),
        num_patches: int = 64,
        patch_size: int = 32,
        drop_path: float = 0.1,
        channels: Mapping[str, int] | None = None,
        init_std: float | str | None = None,
    ) -> None:
        super().__init__(channels)
        require_positive(depth=depth, num_patches=num_patches, patch_size=patch_size)
        require_divisible_by_heads(width, num_heads)
        self.num_patches, self.patch_size, self.least_points = num_patches, patch_size, patch_size
        self.level_widths, self.pooled_width = (width,), (len(QUERIES) + 1) * width
        self.patch_net = MiniPointNet(self.in_width, embed_widths, width)
        self.position = position_mlp(width)
        self.query_tokens, self.query_positions = (
            nn.Parameter(0.02 * torch.randn(1, len(QUERIES), width)) for _ in range(2)
        )
        rates = torch.linspace(0, drop_path, depth, device="cpu").tolist()
        self.blocks, self.query_blocks = (
            nn.ModuleList(_Stream(width, num_heads, mlp_ratio, rate) for rate in rates)
            for _ in range(2)
        )
        self.norm = nn.LayerNorm(width)
        init_normal(self, init_std)

    def embed(self, neighbors: Tensor, wanted: Tensor | None = None) -> Tensor:
        return self.patch_net(neighbors, wanted)

    def locate(self, coords: Tensor) -> Tensor:
        return self.position(coords)

    def encode(self, tokens: Tensor, centers: Tensor) -> BackboneOutput:
        positions, queries = self.locate(centers), self.query_tokens.expand(tokens.shape[0], -1, -1)
        for block, query_block in zip(self.blocks, self.query_blocks, strict=True):
            assert isinstance(block, _Stream) and isinstance(query_block, _Stream)
            tokens = block.first(tokens.float() + positions)
            source = tokens.detach() if self.stops_gradient else tokens
            queries = query_block(query_block.first(queries + self.query_positions), source)
            tokens = block(tokens, tokens)
        tokens, queries = self.norm(tokens), self.norm(queries)
        pooled = torch.cat([queries.flatten(1), tokens.amax(dim=1)], dim=1)
        return BackboneOutput(pooled, [FeatureLevel.from_dense(centers, tokens)])
