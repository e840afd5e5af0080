"""The hierarchical Transformer of Point-M2AE and I2P-MAE."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import PcsslError, require_positive
from pcssl.models.attention import transformer_blocks
from pcssl.models.initialization import init_normal
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone
from .mini_pointnet import MiniPointNet
from .transformer import attention_mask, position_mlp


class Scale(NamedTuple):
    """The tokens' centres at one scale, and the neighbours that each merges."""

    centers: Tensor  # [B, G, 3]
    members: Tensor  # [B, G, k]: rows of the scale below, or of the points


@MODELS.register_module()
class MultiScaleTransformer(Backbone):
    """Point-M2AE's encoder: Transformer blocks at several scales, from fine to coarse.

    At each scale, a mini-PointNet merges the neighbours of each centre into a token.

    Args:
        num_centers: Number of tokens at each scale.
        neighbors: Number of points, or of finer tokens, that a token of each scale merges.
        widths: Width of each scale.
        depth: Number of Transformer blocks at each scale.
        num_heads: Number of attention heads.
        mlp_ratio: Hidden width of a block's MLP, as a multiple of the block's width.
        embed_widths: The three hidden widths of the mini-PointNet that embeds a patch.
        drop_path: Stochastic depth rate of the last block. It rises linearly from 0.
        attention_radii: The distance within which a token of each scale attends. Empty means global
            attention. The paper fine-tunes with (0.32, 0.64, 1.28).
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
        drop_path_by_scale: Let the stochastic depth rate rise from 0 within each scale. If false it
            rises once through all blocks, as in the paper.
        init_std: Standard deviation of the linear layers' initial weights, as in
            `PointTransformer`.
        as_published: The authors' form, which their weights need: tokens are merged before their
            scale's normalisation, and a position MLP is as wide as its scale.
    """

    capabilities = frozenset({"pooled", "levels", "scales"})
    free_settings = ("num_centers", "neighbors", "drop_path", "attention_radii", "init_std")
    pools_levels = True

    def __init__(
        self,
        num_centers: Sequence[int] = (512, 256, 64),
        neighbors: Sequence[int] = (16, 8, 8),
        widths: Sequence[int] = (96, 192, 384),
        depth: int = 5,
        num_heads: int = 6,
        mlp_ratio: float = 4.0,
        embed_widths: Sequence[int] = (128, 256, 512),
        drop_path: float = 0.1,
        attention_radii: Sequence[float] = (),
        channels: Mapping[str, int] | None = None,
        drop_path_by_scale: bool = True,
        init_std: float | str | None = None,
        as_published: bool = False,
    ) -> None:
        super().__init__(channels)
        counts = set(map(len, (num_centers, neighbors, widths, attention_radii or widths)))
        if len(counts) > 1 or len(widths) < 2 or any(width % num_heads for width in widths):
            raise PcsslError(
                "MultiScaleTransformer needs num_centers, neighbors and widths for two or more "
                f"scales, each width a multiple of num_heads ({num_heads})."
            )
        require_positive(num_centers=min(num_centers), neighbors=min(neighbors), depth=depth)
        self.num_centers, self.neighbors = num_centers, neighbors
        self.attention_radii, self.as_published = attention_radii, as_published
        self.level_widths, self.pooled_width = tuple(widths), 2 * widths[-1]
        self.merges = nn.ModuleList([MiniPointNet(self.in_width, embed_widths, widths[0])])
        self.merges.extend(
            MiniPointNet(below, (below, below, width), width)
            for below, width in itertools.pairwise(widths)
        )
        self.positions = nn.ModuleList(
            position_mlp(width, width if as_published else 128) for width in widths
        )
        self.blocks = nn.ModuleList()
        rates = torch.linspace(0, drop_path, len(widths) * depth, device="cpu").split(depth)
        for width, scale_rates in zip(widths, rates, strict=True):
            first, last = (0.0, drop_path) if drop_path_by_scale else scale_rates[[0, -1]].tolist()
            self.blocks.append(transformer_blocks(width, depth, num_heads, mlp_ratio, last, first))
        self.norms = nn.ModuleList(map(nn.LayerNorm, widths))
        init_normal(self, init_std)

    def group(self, batch: PointBatch, start: Tensor | int = 0) -> list[Scale]:
        below, scales = batch.dense(), list[Scale]()
        for count, k in zip(self.num_centers, self.neighbors, strict=True):
            centers = gather(below, ops.farthest_point_sample(below, count, 0 if scales else start))
            scales.append(Scale(centers, ops.knn_indices(centers, below, k)))
            below = centers
        return scales

    def encode(
        self, batch: PointBatch, scales: Sequence[Scale], visible: Sequence[Tensor] = ()
    ) -> BackboneOutput:
        """Encode all scales. Given `[B, G]` booleans for each, attend only to `visible` tokens."""
        tokens, levels = self.dense_inputs(batch), []
        for index, (centers, members) in enumerate(scales):
            groups = gather(tokens, members)
            if not index:
                groups = groups - nn.functional.pad(centers, (0, groups.shape[3] - 3))[:, :, None]
            tokens, positions = self.merges[index](groups).float(), self.positions[index](centers)
            radii = self.attention_radii
            mask = attention_mask(centers, radii[index]) if radii else None
            if visible:
                mask = visible[index].float().log()[:, None, None]
            for block in self.blocks[index].children():
                tokens = block(tokens + positions, attn_mask=mask)
            levels.append(FeatureLevel.from_dense(centers, self.norms[index](tokens)))
            tokens = tokens if self.as_published else levels[-1].dense()
        tokens = levels[-1].dense()
        return BackboneOutput(torch.cat([tokens.mean(dim=1), tokens.amax(dim=1)], dim=1), levels)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        return self.encode(batch, self.group(batch))
