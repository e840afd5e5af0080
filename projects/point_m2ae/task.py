"""Multi-scale masking, and the decoder that reconstructs the masked patches."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.models.attention import transformer_blocks
from pcssl.models.backbones import Backbone
from pcssl.models.backbones.transformer import position_mlp
from pcssl.models.heads import Head
from pcssl.models.initialization import init_linear_layers
from pcssl.models.layers import MLP
from pcssl.models.tasks import Task
from pcssl.models.tasks.masking import count_hidden
from pcssl.ops.points.neighbors import gather
from pcssl.ops.points.packing import squared_distances
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import BackboneOutput, Illustration, Patches, PointBatch, Sketch

from .backbone import MultiScaleTransformer, Scale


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

    def forward(self, output: BackboneOutput, visible: Sequence[Tensor]) -> Tensor:
        """`[B, G, points, 3]`, around the centres of the second coarsest scale."""
        fine, coarse = output.levels[-2:]
        tokens = coarse.dense().where(visible[-1][..., None], self.mask_token)
        tokens = self.blocks[1](tokens + self.positions[1](coarse.dense_coords()))
        upsampled = ops.interpolate(fine.dense_coords(), coarse.dense_coords(), tokens)
        tokens = self.join(torch.cat([fine.dense() * visible[-2][..., None], upsampled], dim=2))
        tokens = self.blocks[0](tokens + self.positions[0](fine.dense_coords()))
        return self.to_points(tokens).float().unflatten(2, (-1, 3))


@MODELS.register_module()
class PointM2AE(Task):
    """Point-M2AE: masked autoencoding, with masks that are consistent across scales.

    Args:
        head: Config of the `MultiScaleDecoder`.
        mask_ratio: Fraction of the coarsest tokens that are masked.
    """

    needs = ("scales",)
    backbone: MultiScaleTransformer

    def __init__(self, head: Mapping[str, Any], mask_ratio: float = 0.8, **inherited: Any) -> None:
        super().__init__(**inherited)
        self.num_hidden = count_hidden(mask_ratio, self.backbone.num_centers[-1])
        self.head = self.build_head(head, MultiScaleDecoder)

    def draw_visible(self, scales: Sequence[Scale], generator: BatchGenerator) -> list[Tensor]:
        """`[B, G]` booleans for each scale. A token is visible if a visible one merges it."""
        ranks = generator.uniform(0, 1, scales[-1].centers.shape[1]).argsort(dim=1)
        visible = [ranks >= self.num_hidden]
        for below, (_, members) in zip(scales[-2::-1], scales[::-1], strict=False):
            marks = visible[0][..., None].expand_as(members).flatten(1).float()
            counts = torch.zeros_like(below.centers[..., 0])
            visible.insert(0, counts.scatter_add_(1, members.flatten(1), marks) > 0)
        return visible

    def reconstruct(
        self, view: PointBatch, generator: BatchGenerator
    ) -> tuple[Patches, Patches, Tensor]:
        """At the second coarsest scale: predicted and true patches, and which are hidden."""
        scales = self.backbone.group(view, generator.integers(0, view.sizes))
        visible = self.draw_visible(scales, generator)
        predicted = self.head(self.backbone.encode(view, scales, visible), visible)
        centers, members = scales[-2]
        below = scales[-3].centers if len(scales) > 2 else view.dense()
        true = gather(below, members) - centers[:, :, None]
        return Patches(centers, predicted), Patches(centers, true), ~visible[-2]

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        predicted, true, hidden = self.reconstruct(self.augment(batch, generator), generator)
        distances = squared_distances(
            predicted.neighbors.flatten(0, 1), true.neighbors.flatten(0, 1)
        )
        chamfer = distances.amin(dim=1).mean(dim=1) + distances.amin(dim=2).mean(dim=1)
        chamfer = chamfer.view_as(hidden)
        return {"loss": ((chamfer * hidden).sum(dim=1) / hidden.sum(dim=1).clamp(min=1)).mean()}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        predicted, true, hidden = self.reconstruct(view, generator)
        size = predicted.neighbors.shape[2]
        known = true.neighbors[:, :, torch.arange(size) % true.neighbors.shape[2]]
        filled = predicted.neighbors.where(hidden[..., None, None], known)
        colors = hidden.long().repeat_interleave(size, 1)
        rows = {
            name: Sketch(Patches(true.centers, neighbors).points(), colors)
            for name, neighbors in (("predicted", filled), ("true", known))
        }
        return Illustration("Hidden tokens, filled in", "The orange patches are hidden.", rows)
