"""Autoencoding by folding."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pcssl.models.heads import FoldingDecoder
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch


@MODELS.register_module()
class FoldingNet(Task):
    """FoldingNet: an autoencoder that folds a grid into the cloud, given its pooled vector.

    Args:
        head: Config of the `FoldingDecoder`.
    """

    def __init__(self, head: Mapping[str, Any], **inherited: Any) -> None:
        super().__init__(**inherited)
        self.head = self.build_head(head, FoldingDecoder)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        return {"loss": self.head.loss(self.head(self.backbone(view).pooled), view.dense())}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        once, twice = self.head.folds(self.backbone(view).pooled)
        once = once - once.mean(dim=1, keepdim=True)
        once = once / once.norm(dim=2, keepdim=True).amax(dim=1, keepdim=True)
        x, y = (self.head.grid > 0).long().T
        quarters = (1 + x + 2 * y).expand(len(view), -1)
        rows = {"first fold": Sketch(once, quarters), "second fold": Sketch(twice, quarters)}
        caption = "Each quarter of the grid has a colour. The first fold is scaled to fit."
        return Illustration("Folds", caption, {"cloud": Sketch(view.dense())} | rows)
