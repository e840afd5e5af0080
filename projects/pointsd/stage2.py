"""Stage II: a new backbone learns to predict a frozen teacher's feature of the cloud's picture."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from pcssl.datasets import PointDataset, ordered_batches
from pcssl.datasets.transforms import TransformConfigs
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.errors import PcsslError
from pcssl.models.teachers import ImageModel
from pcssl.registry import MODELS
from pcssl.runtime.collectives import join_shares
from pcssl.runtime.devices import default_device, send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .picture_task import Pair, PictureTask
from .smoothing import NeighborSmoothing
from .targets import ImageTeacher, Teacher
from .whitening import Whitening


@MODELS.register_module()
class FeatureAlignment(PictureTask):
    """
    Args:
        teacher: A `StageOneTeacher`, or an image model.
        whitening: Applied to the targets, and fitted on those of the unaugmented clouds.
        fixed_targets: Always use those targets, so that the teacher runs once for each cloud
            and not at every step. This excludes `mirror` and `mixing`.
        smoothing: Applied to fixed targets, after whitening.
    """

    teacher: Teacher

    def __init__(
        self,
        backbone: Mapping[str, Any],
        teacher: Mapping[str, Any],
        head: Mapping[str, Any],
        pictures: Mapping[str, Any],
        augmentations: TransformConfigs = (),
        mirror: bool = False,
        mixing: Mapping[str, Any] | None = None,
        whitening: Mapping[str, Any] | None = None,
        fixed_targets: bool = False,
        smoothing: Mapping[str, Any] | None = None,
        up_axis: str = "z",
    ) -> None:
        self.check_config(
            dict(fixed_targets=fixed_targets, mirror=mirror, mixing=mixing, smoothing=smoothing)
        )
        super().__init__(backbone, augmentations, up_axis, pictures, mirror, mixing)
        if issubclass(MODELS.resolve(teacher), ImageModel):
            self.teacher = ImageTeacher(MODELS.build(teacher))
        else:
            self.teacher = MODELS.build_as(Teacher, teacher, "model.teacher")
        self.head = self.build_head(head, out_width=self.teacher.target_width(self))
        self.whitening = (
            None if whitening is None else MODELS.build_as(Whitening, whitening, "model.whitening")
        )
        self.fixed_targets = fixed_targets
        self.smoothing = (
            MODELS.build_as(NeighborSmoothing, smoothing, "model.smoothing") if smoothing else None
        )

    @classmethod
    def check_config(cls, config: Mapping[str, Any]) -> None:
        if config.get("fixed_targets") and (config.get("mirror") or config.get("mixing")):
            raise PcsslError(
                "Fixed targets cannot follow mirrored or mixed pictures. Set stage II's "
                "model.fixed_targets=False."
            )
        if config.get("smoothing") and not config.get("fixed_targets"):
            raise PcsslError("model.smoothing needs all targets at once. Set fixed_targets=True.")

    def prepare(self, dataset: PointDataset) -> None:
        super().prepare(dataset)
        if self.whitening is None and not self.fixed_targets:
            return
        targets = torch.cat(join_shares(list(self._plain_targets(dataset))))
        if self.whitening is not None:
            self.whitening.fit(targets)
        if self.fixed_targets:
            targets = self._whiten(targets.to(default_device()))
            self.targets = targets if self.smoothing is None else self.smoothing(targets)

    def _plain_targets(self, dataset: PointDataset) -> Iterator[Tensor]:
        device = default_device()
        for batch in ordered_batches(dataset, "targets"):
            clouds = from_z_up(batch.to(device), self.up_axis)
            pair = Pair(clouds, None, self.album.look_up(clouds))
            yield self.teacher(pair, BatchGenerator(0, batch.indices, device=device)).cpu()

    def _whiten(self, targets: Tensor) -> Tensor:
        return targets if self.whitening is None else self.whitening(targets)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        pair = self.pair(batch, generator)
        if self.fixed_targets:
            targets = self.targets[send(batch.indices, self.targets.device)]
        else:
            targets = self._whiten(self.teacher(pair, generator))
        return {
            "loss": self.head.loss(
                self.head(pair.features(self.backbone)).view_as(targets), targets
            )
        }
