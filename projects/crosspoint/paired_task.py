"""What CrossPoint's two variants share."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pcssl.datasets import PointDataset
from pcssl.datasets.transforms import TransformConfigs
from pcssl.models.heads import Head
from pcssl.models.tasks import Task
from pcssl.models.teachers import Pictures
from pcssl.registry import MODELS
from pcssl.structures import PointBatch


class PairedTask(Task):
    """Base class of tasks that embed clouds and their pictures in one space."""

    panels = ("matching_pictures",)
    head: Head

    def __init__(
        self,
        backbone: Mapping[str, Any],
        pictures: Mapping[str, Any],
        augmentations: TransformConfigs,
        up_axis: str,
    ) -> None:
        super().__init__(backbone, augmentations, up_axis)
        self.pictures = MODELS.build_as(Pictures, pictures, "model.pictures")

    def check_data(self, dataset: PointDataset) -> None:
        self.pictures.check(dataset.ids)

    def project_clouds(self, view: PointBatch) -> Tensor:
        return self.head(self.backbone(view).pooled)

    def project_pictures(self, pictures: Tensor) -> Tensor:
        """Embed `[B, 3, S, S]` pictures of view 0, in 0 to 1, in the space of `project_clouds`."""
        raise NotImplementedError
