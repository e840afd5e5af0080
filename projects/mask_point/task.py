"""Masked discrimination."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pcssl import ops
from pcssl.errors import require_positive
from pcssl.models.tasks import MaskingTask
from pcssl.models.tasks.masking import Masked
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch

from .decoder import OccupancyDecoder

_SHOWN_PLACES, _SHOWN_SHARE = 16_000, 0.06


@MODELS.register_module()
class MaskPoint(MaskingTask):
    """
    Args:
        queries: The number of real ones, and of fake ones.
    """

    def __init__(
        self, head: Mapping[str, Any], mask_ratio: float = 0.9, queries: int = 256, **inherited: Any
    ) -> None:
        super().__init__(mask_ratio=mask_ratio, **inherited)
        require_positive(queries=queries)
        self.head, self.queries = self.build_head(head, OccupancyDecoder), queries

    def draw_queries(self, points: Tensor, generator: BatchGenerator) -> tuple[Tensor, Tensor]:
        """`[B, 2Q, 3]`, the real ones first, and `[B, 2Q]`: whether each is clearly what it is."""
        real = gather(points, ops.farthest_point_sample(points, self.queries))
        low, high = real.aminmax(dim=1, keepdim=True)
        fake = low.lerp(high, generator.uniform(0, 1, self.queries, 3))
        spacing = ops.knn(real, real, 2)[0][..., 1].mean(dim=1, keepdim=True)
        is_clear = ops.knn(fake, points, 1)[0][..., 0] >= spacing
        return torch.cat([real, fake], dim=1), functional.pad(
            is_clear, (self.queries, 0), value=True
        )

    def logits(self, masked: Masked, queries: Tensor) -> Tensor:
        locate = self.backbone.locate
        return self.head(locate(queries), masked.tokens, locate(masked.visible.centers))

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        from torchvision.ops import sigmoid_focal_loss

        view = self.augment(batch, generator)
        queries, counts = self.draw_queries(view.dense(), generator)
        logits = self.logits(self.masked(view, generator), queries)
        labels = torch.eye(2, device=logits.device).flip(0).repeat_interleave(self.queries, dim=0)
        each = sigmoid_focal_loss(logits, labels.expand_as(logits)).mean(dim=2)
        return {"loss": ((each * counts).sum(dim=1) / counts.sum(dim=1)).mean()}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        masked, (low, high) = (
            self.masked(view, generator),
            view.dense().aminmax(dim=1, keepdim=True),
        )
        places = low.lerp(high, generator.uniform(0, 1, _SHOWN_PLACES, 3))
        odds = self.logits(masked, places).diff(dim=2)[..., 0]
        surest = gather(places, odds.topk(int(_SHOWN_SHARE * _SHOWN_PLACES)).indices)
        visible = masked.visible.points()
        rows = {
            "visible": (visible,),
            "likeliest": (visible, surest),
            "true": (visible, view.dense()),
        }
        return Illustration(
            "Where the surface is",
            f"Orange in the middle: the {_SHOWN_SHARE:.0%} of random places in the cloud's bounds "
            "that the model takes most surely for its surface.",
            {name: Sketch.of_parts(*parts) for name, parts in rows.items()},
        )
