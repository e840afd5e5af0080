"""The CLIP-style variant, which aligns clouds with a frozen image model's features."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pcssl.datasets import PointDataset
from pcssl.datasets.transforms import TransformConfigs
from pcssl.models.teachers import Album, ImageModel
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .paired_task import PairedTask


@MODELS.register_module()
class CrossPointCLIP(PairedTask):
    """Contrasts a cloud's feature with a frozen teacher's feature of one of its pictures.

    Args:
        backbone: Config of the point-cloud encoder.
        head: Config of the projector into the teacher's space. Its `loss` is the contrastive loss.
        teacher: Config of the frozen `ImageModel`.
        pictures: Config of the `Pictures` that render or load each cloud's views.
        center: Subtract each view's mean teacher feature, kept in the buffer `origins`. A teacher
            that was not trained contrastively gives all such pictures nearly the same direction.
        augmentations: Configs of the augmentations that make a view of a batch.
        up_axis: The axis that the backbone takes to be up.
    """

    def __init__(
        self,
        backbone: Mapping[str, Any],
        head: Mapping[str, Any],
        teacher: Mapping[str, Any],
        pictures: Mapping[str, Any],
        center: bool = False,
        augmentations: TransformConfigs = (),
        up_axis: str = "z",
    ) -> None:
        super().__init__(backbone, pictures, augmentations, up_axis)
        self.teacher = MODELS.build_as(ImageModel, teacher, "model.teacher")
        width = self.teacher(torch.ones(1, 3, self.pictures.size, self.pictures.size)).shape[1]
        self.head = self.build_head(head, out_width=width)
        self.center = center
        self.origins: Tensor
        self.register_buffer("origins", torch.zeros(len(self.pictures), width))

    def prepare(self, dataset: PointDataset) -> None:
        self.album = Album(dataset, self.pictures, self.teacher)
        if self.center and self.album.encoded is not None:
            self.origins.copy_(self.album.encoded[:, 0].mean(dim=0))

    def project_pictures(self, pictures: Tensor) -> Tensor:
        return self.teacher(pictures) - self.origins[0]

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        clouds = self.project_clouds(self.augment(batch, generator))
        views = generator.integers(0, len(self.pictures))
        features = self.album.look_up(batch) - self.origins
        targets = features.take_along_dim(views[:, None, None], dim=1)[:, 0]
        return {"loss": self.head.loss(clouds, targets)}
