"""BYOL on point clouds."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import require_share
from pcssl.models.heads import Head
from pcssl.models.momentum import make_ema, update_ema
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch


@MODELS.register_module()
class STRL(Task):
    """STRL: BYOL on two views of a cloud.

    The online network predicts the target network's projection of the other view. The target
    network, in the module `slow`, is an EMA of the online backbone and projector.

    Args:
        head: Config of the projector, and also of the predictor.
        width: Output width of both.
        momentum: Initial EMA momentum. It rises to 1 along a cosine.
    """

    def __init__(
        self, head: Mapping[str, Any], width: int = 256, momentum: float = 0.996, **inherited: Any
    ) -> None:
        super().__init__(**inherited)
        require_share(momentum=momentum)
        self.head, self.momentum = self.build_head(head, out_width=width), momentum
        self.predictor = MODELS.build_as(Head, head, "model.head", in_width=width, out_width=width)
        self.slow = make_ema(self._online())

    def _online(self) -> nn.ModuleList:
        return nn.ModuleList([self.backbone, self.head])

    def cosines(self, views: list[PointBatch]) -> Tensor:
        """`[2, B]` cosines of each view's prediction with the other view's target projection."""
        predicted = [self.predictor(self.head(self.backbone(view).pooled)) for view in views]
        with torch.no_grad():
            target_backbone, target_head = self.slow
            targets = [target_head(target_backbone(view).pooled) for view in reversed(views)]
        return functional.cosine_similarity(
            torch.stack(predicted).float(), torch.stack(targets).float(), dim=2
        )

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        cosines = self.cosines([self.augment(batch, generator) for _ in range(2)])
        return {"loss": (2 - 2 * cosines).sum(dim=0).mean()}

    def after_step(self) -> None:
        rate = (1 - self.momentum) * (1 + math.cos(math.pi * self.progress)) / 2
        update_ema(self.slow, self._online(), 1 - rate)

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        upright = self.upright(view)
        first, second = views = [self.augment(upright, generator) for _ in range(2)]
        titles = [f"cosine {cosine:.2f}" for cosine in self.cosines(views).mean(dim=0)]
        rows = {"one view": Sketch(first.dense()), "another": Sketch(second.dense(), titles=titles)}
        return Illustration("Two views", "Each predicts the other's projection.", rows)
