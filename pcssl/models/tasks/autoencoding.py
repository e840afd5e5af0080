"""Tasks that predict the points of hidden patches."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pcssl.models.heads import PatchDecoder
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch

from .masking import Masked, MaskingTask


class PatchFilling(MaskingTask):
    """Point-MAE's task, on which other methods build."""

    def __init__(self, head: Mapping[str, Any], **inherited: Any) -> None:
        super().__init__(**inherited)
        self.head = self.build_head(head, PatchDecoder)

    def fill(self, masked: Masked) -> Tensor:
        """`[B, hidden, K, 3]`, around the hidden centres."""
        return self.head(masked.tokens, masked.centers)

    def filling_loss(self, masked: Masked) -> Tensor:
        true = masked.hidden.neighbors[..., :3]
        return self.head.loss(self.fill(masked).flatten(0, 1), true.flatten(0, 1))

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        masked = self.masked(view, generator)
        visible, predicted = (
            masked.visible.points(),
            masked.hidden._replace(neighbors=self.fill(masked)),
        )
        return Illustration(
            "Hidden patches, filled in",
            "The encoder sees the grey points. The decoder is also told the hidden centres.",
            {
                "visible": Sketch.of_parts(visible),
                "predicted": Sketch.of_parts(visible, predicted.points()),
                "true": Sketch.of_parts(visible, masked.hidden.points()),
            },
        )
