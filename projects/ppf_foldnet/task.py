"""Autoencoding each patch's point pair features."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pcssl.models.heads import FoldingDecoder
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast, send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .encoder import PairFeatureNet


def set_distance(first: Tensor, second: Tensor) -> Tensor:
    """The paper's Chamfer distance of `[M, K, 4]` sets: the larger of the two mean distances."""
    with autocast(first.device, torch.float32):
        nearest = torch.cdist(first.detach(), second.detach())
    means = []
    for source, target, axis in ((first, second, 2), (second, first, 1)):
        matched = target.take_along_dim(nearest.argmin(dim=axis)[..., None], dim=1)
        means.append((source - matched).norm(dim=2).mean(dim=1))
    return torch.maximum(*means).mean()


@MODELS.register_module()
class PPFFoldNet(Task):
    """PPF-FoldNet: an autoencoder of the point pair features of random local patches.

    Args:
        head: Config of the `FoldingDecoder`.
    """

    needs = ("pairs",)
    panels = ("descriptor_colors",)
    backbone: PairFeatureNet

    def __init__(self, head: Mapping[str, Any], **inherited: Any) -> None:
        super().__init__(**inherited)
        sizes = {"in_width": self.backbone.level_widths[0], "out_width": 4}
        self.head = MODELS.build_as(FoldingDecoder, head, "model.head", **sizes)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view, count = self.augment(batch, generator), self.backbone.num_patches
        draws = zip(generator.samples, view.sizes, strict=True)
        rows = (send(rng.integers(size, size=count), view.coords.device) for rng, size in draws)
        patches = torch.cat(list(map(self.backbone.patches, view.coords.split(view.sizes), rows)))
        return {"loss": set_distance(self.head(self.backbone.describe(patches)), patches)}
