"""Completing what is occluded."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from pcssl import ops
from pcssl.datasets.transforms import RandomResample
from pcssl.datasets.transforms.crops import Crop
from pcssl.models.heads import CoarseToFineDecoder
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch

# A point is occluded if one of its neighbours in the projection lies in front of it by more than
# thickness + slope × their distance there. The thickness suits clouds in the unit ball.
_NEIGHBORS, _THICKNESS, _SLOPE = 8, 0.05, 2.0
# The fine loss's weight rises through these values, at these fractions of the training.
_FINE_WEIGHTS, _MILESTONES = (0.01, 0.1, 0.5, 1.0), (0.065, 0.13, 0.325)


@dataclass
class SelfOcclusion(Crop):
    """Keeps the points that a distant camera sees from a random direction, at any density."""

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        eye = rng.normal(size=3)
        towards = send(eye / np.linalg.norm(eye), points.device, points.dtype)
        nearness = (points * towards).sum(dim=1)
        projected = (points - nearness[:, None] * towards)[None]
        distances, rows = (result[0] for result in ops.knn(projected, projected, _NEIGHBORS))
        return (nearness[rows] - nearness[:, None] <= _THICKNESS + _SLOPE * distances).all(dim=1)


@MODELS.register_module()
class OcCo(Task):
    """OcCo: completes a cloud from the points that are visible from one viewpoint.

    Args:
        head: Config of the `CoarseToFineDecoder`.
        points: Number of points to which the visible ones are resampled for the encoder.
    """

    def __init__(self, head: Mapping[str, Any], points: int = 1024, **inherited: Any) -> None:
        super().__init__(**inherited)
        self.head = self.build_head(head, CoarseToFineDecoder)
        self.resample = RandomResample(points)

    def occluded(self, view: PointBatch, generator: BatchGenerator) -> PointBatch:
        return self.resample(SelfOcclusion()(view, generator), generator)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        coarse, fine = self.head(self.backbone(self.occluded(view, generator)).pooled)
        weight = _FINE_WEIGHTS[bisect(_MILESTONES, self.progress)]
        return {
            "coarse_loss": self.head.loss(coarse, view.dense()),
            "fine_loss": weight * self.head.loss(fine, view.dense()),
        }

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        seen = self.occluded(view, generator)
        _, fine = self.head(self.backbone(seen).pooled)
        clouds = {"seen": seen.dense(), "completed": fine, "true": view.dense()}
        caption = "The encoder gets the points that are seen from a random side."
        return Illustration("Completion", caption, {k: Sketch(v) for k, v in clouds.items()})
