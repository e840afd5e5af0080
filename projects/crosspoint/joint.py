"""CrossPoint as in the paper, with a jointly trained image encoder."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pcssl.datasets.transforms import TransformConfigs
from pcssl.models.heads import Head
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .image_tower import ImageTower, PictureJitter
from .paired_task import PairedTask


@MODELS.register_module()
class CrossPoint(PairedTask):
    """CrossPoint: contrasts two views of a cloud, and their mean with one of its pictures.

    Args:
        backbone: Config of the point-cloud encoder.
        head: Config of the cloud's projector. Its `loss` is the intra-modal loss, `within_loss`.
        image_tower: Config of the image encoder, such as `ResNet`.
        image_head: Config of the picture's projector. Its `loss` is the cross-modal `across_loss`.
        pictures: Config of the `Pictures` that render or load each cloud's views.
        width: Width of the shared embedding space.
        picture_jitter: Config of `PictureJitter`. None leaves the pictures unaugmented.
        augmentations: Configs of the augmentations that make a view of a batch.
        up_axis: The axis that the backbone takes to be up.
    """

    def __init__(
        self,
        backbone: Mapping[str, Any],
        head: Mapping[str, Any],
        image_tower: Mapping[str, Any],
        image_head: Mapping[str, Any],
        pictures: Mapping[str, Any],
        width: int = 256,
        picture_jitter: Mapping[str, Any] | None = None,
        augmentations: TransformConfigs = (),
        up_axis: str = "z",
    ) -> None:
        super().__init__(backbone, pictures, augmentations, up_axis)
        self.head = self.build_head(head, out_width=width)
        self.image_tower = MODELS.build_as(ImageTower, image_tower, "model.image_tower")
        self.image_head = MODELS.build_as(
            Head, image_head, "model.image_head", in_width=self.image_tower.width, out_width=width
        )
        self.jitter = None
        if picture_jitter is not None:
            self.jitter = MODELS.build_as(PictureJitter, picture_jitter, "model.picture_jitter")

    def project_pictures(self, pictures: Tensor) -> Tensor:
        return self.image_head(self.image_tower(pictures))

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        first, second = (self.project_clouds(self.augment(batch, generator)) for _ in range(2))
        views = generator.on_host().integers(0, len(self.pictures)).tolist()
        pictures = self.pictures.pick(batch, views) / 255
        if self.jitter is not None:
            pictures = self.jitter(pictures, generator)
        clouds = (first.float() + second.float()) / 2
        return {
            "within_loss": self.head.loss(first, second),
            "across_loss": self.image_head.loss(clouds, self.project_pictures(pictures)),
        }
