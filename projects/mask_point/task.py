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

_SHOWN_QUERIES, _SHOWN_SHARE = 16_000, 0.06


@MODELS.register_module()
class MaskPoint(MaskingTask):
    """MaskPoint: discriminates a cloud's points from random ones, given a few visible patches.

    Args:
        head: Config of the `OccupancyDecoder`.
        mask_ratio: Fraction of the patches that are masked.
        queries: Number of real query points, and also of fake ones.
    """

    def __init__(
        self, head: Mapping[str, Any], mask_ratio: float = 0.9, queries: int = 256, **inherited: Any
    ) -> None:
        super().__init__(mask_ratio=mask_ratio, **inherited)
        require_positive(queries=queries)
        self.head, self.queries = self.build_head(head, OccupancyDecoder), queries

    def draw_queries(self, points: Tensor, generator: BatchGenerator) -> tuple[Tensor, Tensor]:
        """`[B, 2Q, 3]` queries, the real ones first, and `[B, 2Q]`: which count in the loss.

        A fake query that lies close to the surface is ambiguous, and does not count.
        """
        real = gather(points, ops.farthest_point_sample(points, self.queries))
        low, high = real.aminmax(dim=1, keepdim=True)
        fake = low.lerp(high, generator.uniform(0, 1, self.queries, 3))
        spacing = ops.knn(real, real, 2)[0][..., 1].mean(dim=1, keepdim=True)
        is_clear = ops.knn(fake, points, 1)[0][..., 0] >= spacing
        is_valid = functional.pad(is_clear, (self.queries, 0), value=True)
        return torch.cat([real, fake], dim=1), is_valid

    def logits(self, masked: Masked, queries: Tensor) -> Tensor:
        locate = self.backbone.locate
        return self.head(locate(queries), masked.tokens, locate(masked.visible.centers))

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        from torchvision.ops import sigmoid_focal_loss

        view = self.augment(batch, generator)
        queries, is_valid = self.draw_queries(view.dense(), generator)
        logits = self.logits(self.masked(view, generator), queries)
        labels = torch.eye(2, device=logits.device).flip(0).repeat_interleave(self.queries, dim=0)
        losses = sigmoid_focal_loss(logits, labels.expand_as(logits)).mean(dim=2)
        return {"loss": ((losses * is_valid).sum(dim=1) / is_valid.sum(dim=1)).mean()}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        masked = self.masked(view, generator)
        low, high = view.dense().aminmax(dim=1, keepdim=True)
        queries = low.lerp(high, generator.uniform(0, 1, _SHOWN_QUERIES, 3))
        log_odds = self.logits(masked, queries).diff(dim=2)[..., 0]
        likeliest = gather(queries, log_odds.topk(int(_SHOWN_SHARE * _SHOWN_QUERIES)).indices)
        visible = masked.visible.points()
        rows = {
            "visible": Sketch.of_parts(visible),
            "likeliest": Sketch.of_parts(visible, likeliest),
            "true": Sketch.of_parts(visible, view.dense()),
        }
        return Illustration(
            "Where the surface is",
            f"Orange in the middle: the {_SHOWN_SHARE:.0%} of random places in the cloud's bounds "
            "that the model takes most surely for its surface.",
            rows,
        )
