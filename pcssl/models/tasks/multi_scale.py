"""Masked autoencoding with masks that are consistent across scales."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcssl.models.backbones.multi_scale import MultiScaleTransformer, Scale
from pcssl.models.heads import MultiScaleDecoder
from pcssl.ops.points.neighbors import gather
from pcssl.ops.points.packing import squared_distances
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, Patches, PointBatch, Sketch

from .base import Task
from .masking import count_hidden, masked_mean


class Filled(NamedTuple):
    """The decoder's work at the second coarsest scale."""

    predicted: Patches
    true: Patches
    hidden: Tensor  # [B, G] booleans
    tokens: Tensor  # [B, G, width]

    def chamfer_loss(self) -> Tensor:
        distances = squared_distances(
            self.predicted.neighbors.flatten(0, 1), self.true.neighbors.flatten(0, 1)
        )
        chamfer = distances.amin(dim=1).mean(dim=1) + distances.amin(dim=2).mean(dim=1)
        return masked_mean(chamfer.view_as(self.hidden), self.hidden)


class MultiScaleFilling(Task):
    """Point-M2AE's task, on which I2P-MAE builds.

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
        """`[B, G]` booleans for each scale, with the coarsest tokens hidden at random."""
        ranks = generator.uniform(0, 1, scales[-1].centers.shape[1]).argsort(dim=1)
        return self.visible_below(scales, ranks >= self.num_hidden)

    def visible_below(self, scales: Sequence[Scale], coarsest: Tensor) -> list[Tensor]:
        """The same from the `coarsest` scale's. A token is visible if a visible one merges it."""
        visible = [coarsest]
        for below, (_, members) in zip(scales[-2::-1], scales[::-1], strict=False):
            marks = visible[0][..., None].expand_as(members).flatten(1).float()
            counts = torch.zeros_like(below.centers[..., 0])
            visible.insert(0, counts.scatter_add_(1, members.flatten(1), marks) > 0)
        return visible

    def fill(self, view: PointBatch, scales: Sequence[Scale], visible: Sequence[Tensor]) -> Filled:
        predicted, tokens = self.head(self.backbone.encode(view, scales, visible), visible)
        centers, members = scales[-2]
        below = scales[-3].centers if len(scales) > 2 else view.dense()
        true = gather(below, members) - centers[:, :, None]
        return Filled(Patches(centers, predicted), Patches(centers, true), ~visible[-2], tokens)

    def reconstruct(self, view: PointBatch, generator: BatchGenerator) -> Filled:
        scales = self.backbone.group(view, generator.integers(0, view.sizes))
        return self.fill(view, scales, self.draw_visible(scales, generator))

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        predicted, true, hidden, _ = self.reconstruct(view, generator)
        size = predicted.neighbors.shape[2]
        known = true.neighbors[:, :, torch.arange(size) % true.neighbors.shape[2]]
        filled = predicted.neighbors.where(hidden[..., None, None], known)
        colors = hidden.long().repeat_interleave(size, 1)
        rows = {
            name: Sketch(Patches(true.centers, neighbors).points(), colors)
            for name, neighbors in (("predicted", filled), ("true", known))
        }
        return Illustration("Hidden tokens, filled in", "The orange patches are hidden.", rows)
