"""What the two stages share: an augmented cloud and its picture, mixed alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from pcssl.datasets import PointDataset
from pcssl.datasets.transforms import TransformConfigs
from pcssl.models.backbones import Backbone, PatchBackbone
from pcssl.models.tasks import Task
from pcssl.models.teachers import Album, Pictures, Viewer
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import BackboneOutput, Patches, PointBatch

from .mixing import Mixing


class Pair(NamedTuple):
    """One step's clouds and encoded pictures, which the student and the teacher share."""

    clouds: PointBatch
    patches: Patches | None  # of `clouds`, perhaps mixed; None if the backbone has no patches
    pictures: Tensor  # [B, V, ...], encoded

    def output(self, backbone: Backbone) -> BackboneOutput:
        if self.patches is not None and isinstance(backbone, PatchBackbone):
            return backbone.forward_patches(self.patches)
        return backbone(self.clouds)

    def features(self, backbone: Backbone) -> Tensor:
        return self.output(backbone).pooled


class PictureTask(Task):
    """Base class of PointSD's stages, which pair an augmented cloud with its pictures.

    Args:
        mirror: Flip each picture horizontally with probability 0.5.
        mixing: Config of `Mixing`, or None.
    """

    teacher: Viewer

    def __init__(
        self,
        backbone: Mapping[str, Any],
        augmentations: TransformConfigs,
        up_axis: str,
        pictures: Mapping[str, Any],
        mirror: bool,
        mixing: Mapping[str, Any] | None,
    ) -> None:
        super().__init__(backbone, augmentations, up_axis)
        self.pictures = MODELS.build_as(Pictures, pictures, "model.pictures")
        self.mirror = mirror
        self.mixing = None if mixing is None else MODELS.build_as(Mixing, mixing, "model.mixing")
        if self.mixing is not None:
            self.backbone.require(["patches"], "model.mixing")
            self.together = 2

    def check_data(self, dataset: PointDataset) -> None:
        self.pictures.check(dataset.ids)

    def prepare(self, dataset: PointDataset) -> None:
        self.album = Album(
            dataset, self.pictures, self.teacher, self.mirror, self.mixing is not None
        )

    def pair(self, batch: PointBatch, generator: BatchGenerator) -> Pair:
        clouds = self.augment(batch, generator)
        patches = mix = None
        if isinstance(self.backbone, PatchBackbone):
            patches = self.backbone.group(clouds, start=generator.integers(0, clouds.sizes))
            if self.mixing is not None:
                mix = self.mixing.draw(generator, self.backbone.num_patches)
            if mix is not None:
                patches = mix.patches(patches)
        mirror = generator.on_host().uniform(0, 1) < 0.5 if self.mirror else None
        pictures = self.album.look_up(batch, mirror, mix.pictures if mix else None)
        return Pair(clouds, patches, pictures)
