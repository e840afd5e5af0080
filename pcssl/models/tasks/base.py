"""The contract between a method and the training loop."""

from collections.abc import Mapping
from typing import Any, ClassVar

from mmengine.model import BaseModel
from torch import Tensor

from pcssl.datasets import PointDataset
from pcssl.datasets.transforms import Augmentation, TransformConfigs
from pcssl.datasets.transforms.frames import check_up_axis, from_z_up
from pcssl.models.backbones import build_backbone
from pcssl.models.heads import Head
from pcssl.registry import MODELS, TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch


class Task(BaseModel):
    """A backbone with something to learn. A method subclasses this and writes `loss`.

    Args:
        augmentations: What `augment` applies.
        up_axis: The axis that the backbone takes to be up.
    """

    # What the task itself needs of a backbone, besides what its heads need.
    needs: ClassVar[tuple[str, ...]] = ()
    # Unless this is set, the loop removes the labels from each batch.
    uses_labels: ClassVar[bool] = False
    # The report panels that show this method's work.
    panels: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, backbone: Mapping[str, Any], augmentations: TransformConfigs = (), up_axis: str = "z"
    ) -> None:
        super().__init__()
        # Built first, so that the seed alone gives the untrained control these same weights.
        self.backbone = build_backbone(backbone)
        self.backbone.require(self.needs, type(self).__name__)
        self.augmentations = [
            TRANSFORMS.build_as(Augmentation, config, "model.augmentations")
            for config in augmentations
        ]
        self.up_axis = check_up_axis(up_axis)
        self.progress = 0.0  # the share of the stage's steps that are done

    def build_head(self, config: Mapping[str, Any], **sizes: int) -> Head:
        self.backbone.require(getattr(MODELS.resolve(config), "needs", ()), config["type"])
        return MODELS.build_as(
            Head, config, "model.head", in_width=self.backbone.pooled_width, **sizes
        )

    def augment(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        """A new random view of the batch, in the backbone's frame."""
        for augmentation in self.augmentations:
            batch = augmentation(batch, generator)
        return from_z_up(batch, self.up_axis)

    @classmethod
    def check_config(cls, config: Mapping[str, Any]) -> None:
        """Refuse settings that contradict each other. Runs before the first stage starts."""

    def check_data(self, dataset: PointDataset) -> None:
        """Refuse data that the method cannot use. Runs before anything is written."""

    def prepare(self, dataset: PointDataset) -> None:
        """Fill caches. Runs on every rank before the first step, also on resuming."""

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        """Named scalars for a batch that is not yet augmented. Those named `*loss*` are summed."""
        raise NotImplementedError

    def after_step(self) -> None:
        """Runs after each optimiser step, for momentum updates and queues."""

    def forward(
        self, batch: PointBatch, generator: BatchGenerator, mode: str = "loss"
    ) -> dict[str, Tensor]:
        return self.loss(batch, generator)

    def init_weights(self) -> None:
        """Parts are ready once built. MMEngine's pass would re-randomise pretrained timm models."""
