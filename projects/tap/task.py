"""Predicting a cloud's pictures from its features."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pcssl import ops
from pcssl.datasets import PointDataset
from pcssl.errors import PcsslError, require_positive
from pcssl.models.tasks import Task
from pcssl.models.tasks.masking import masked_mean
from pcssl.models.teachers import Pictures
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .camera import PhotographDecoder


@MODELS.register_module()
class TAP(Task):
    """TAP: draws some of a cloud's pictures from the backbone's features and each camera's pose.

    Args:
        head: Config of the `PhotographDecoder`.
        pictures: Config of the `Pictures`, of the decoder's size. They show a cloud before its
            augmentation.
        views: So many of them are drawn for each cloud in a step.
        points: The decoder reads the features at so many farthest points.
        foreground_weight: Weight of the error on pixels that are not white, beside 1 for the rest.
    """

    panels = ("photographs",)

    def __init__(
        self,
        head: Mapping[str, Any],
        pictures: Mapping[str, Any],
        views: int = 6,
        points: int = 256,
        foreground_weight: float = 20.0,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(views=views, points=points)
        self.head = self.build_head(head, PhotographDecoder)
        self.pictures = MODELS.build_as(Pictures, pictures, "model.pictures")
        if self.pictures.size != self.head.size or views > len(self.pictures):
            raise PcsslError(
                f"model.pictures needs size={self.head.size}, as the head draws them, and at least "
                f"the {views} views of model.views."
            )
        self.views, self.points, self.foreground_weight = views, points, foreground_weight

    def check_data(self, dataset: PointDataset) -> None:
        self.pictures.check(dataset.ids)

    def photograph(self, batch: PointBatch, generator: BatchGenerator) -> tuple[Tensor, Tensor]:
        """The predicted and the true `[B, views, 3, size, size]` pictures, in 0 to 1."""
        order = generator.on_host().uniform(0, 1, len(self.pictures)).argsort(dim=1)
        chosen = order[:, : self.views].numpy()
        true = [self.pictures.pick(batch, views) for views in chosen.T.tolist()]
        view = self.augment(batch, generator)
        points = gather(view.dense(), ops.farthest_point_sample(view.dense(), self.points))
        features = self.backbone.features_at(points, self.backbone(view))
        axes = send(self.pictures.frames[chosen, 1:], points.device, torch.float32)
        return self.head(features, points, axes), torch.stack(true, dim=1) / 255

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        predicted, true = self.photograph(batch, generator)
        errors, is_white = (predicted - true).square().mean(dim=2), (true == 1).all(dim=2)
        foreground, background = (
            masked_mean(errors.flatten(1), mask.flatten(1)) for mask in (~is_white, is_white)
        )
        return {
            "foreground_loss": self.foreground_weight * foreground,
            "background_loss": background,
        }
