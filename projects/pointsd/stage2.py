"""Stage II: a new backbone learns to predict a frozen teacher's feature of the cloud's picture."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pcssl import ops
from pcssl.datasets import PointDataset, ordered_batches
from pcssl.datasets.transforms import TransformConfigs
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.errors import PcsslError
from pcssl.models.tasks.masking import count_hidden
from pcssl.models.teachers import ImageModel, TransformersModel
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.collectives import gather_shards
from pcssl.runtime.devices import default_device, send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import FeatureLevel, Patches, PointBatch
from pcssl.structures.point_batch import bounds_of

from .patch_targets import MappingTeacher, PatchProjector
from .picture_task import Pair, PictureTask
from .smoothing import NeighborSmoothing
from .targets import ImageTeacher, Teacher
from .whitening import Whitening

_ORIGIN = "origin"  # a channel, which follows each point through every augmentation
_MASK_UNTIL_PROGRESS = 0.92  # the last steps see whole clouds, as the encoder will in use


@MODELS.register_module()
class FeatureAlignment(PictureTask):
    """PointSD's stage II: distils a frozen teacher's features of the pictures into a backbone.

    Args:
        backbone: Config of the point-cloud encoder.
        teacher: Config of a `StageOneTeacher`, or of an `ImageModel`.
        head: Config of the head that predicts the teacher's feature from the pooled vector.
        pictures: Config of the `Pictures` that render or load each cloud's views.
        augmentations: Configs of the augmentations that make a view of a batch.
        mirror: Flip each picture horizontally with probability 0.5.
        mixing: Config of `Mixing`, the CutMix-style mixing of pairs of samples. None turns it off.
        whitening: Config of the targets' `Whitening`, which is fitted on the unaugmented clouds.
        fixed_targets: Always use the targets of the unaugmented clouds, so that the teacher runs
            once a cloud and not at every step. This excludes `mirror` and `mixing`.
        smoothing: Config of the `NeighborSmoothing` of fixed targets, which follows the whitening.
        patch_head: Config of a `PatchProjector`, with which each token also predicts the teacher's
            feature map of every view.
        mask_ratio: Fraction of the patches that the student does not see. The last 8% of the steps
            mask none.
        up_axis: The axis that the backbone takes to be up.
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
        patch_head: Mapping[str, Any] | None = None,
        mask_ratio: float = 0.0,
        up_axis: str = "z",
    ) -> None:
        settings = dict(mirror=mirror, mixing=mixing, teacher=teacher, pictures=pictures)
        self.check_config(
            dict(settings, fixed_targets=fixed_targets, smoothing=smoothing, patch_head=patch_head)
        )
        super().__init__(backbone, augmentations, up_axis, pictures, mirror, mixing)
        self.patch_head, self.num_hidden = None, 0
        if mask_ratio:
            self.backbone.require(["patches"], "model.mask_ratio")
            self.num_hidden = count_hidden(mask_ratio, cast(Any, self.backbone).num_patches)
        if patch_head:
            self.patch_head = self.build_head(patch_head, PatchProjector, views=len(self.pictures))
            components = self.patch_head.components
            self.teacher = MappingTeacher(MODELS.build(teacher), self.pictures, components)
        elif issubclass(MODELS.resolve(teacher), ImageModel):
            self.teacher = ImageTeacher(MODELS.build(teacher))
        else:
            self.teacher = MODELS.build_as(Teacher, teacher, "model.teacher")
        self.head = self.build_head(head, out_width=self.teacher.target_width(self))
        self.fixed_targets, self.whitening, self.smoothing = fixed_targets, None, None
        if whitening is not None:
            self.whitening = MODELS.build_as(Whitening, whitening, "model.whitening")
        if smoothing:
            self.smoothing = MODELS.build_as(NeighborSmoothing, smoothing, "model.smoothing")

    @classmethod
    def check_config(cls, config: Mapping[str, Any]) -> None:
        if config.get("fixed_targets") and (config.get("mirror") or config.get("mixing")):
            raise PcsslError(
                "Fixed targets cannot follow mirrored or mixed pictures. Set stage II's "
                "model.fixed_targets=False."
            )
        if config.get("smoothing") and not config.get("fixed_targets"):
            raise PcsslError("model.smoothing needs all targets at once. Set fixed_targets=True.")
        if config.get("patch_head"):
            edited = config.get("mirror") or config.get("mixing")
            has_map = issubclass(MODELS.resolve(config["teacher"]), TransformersModel)
            if edited or config["pictures"].get("folder") or not has_map:
                raise PcsslError(
                    "model.patch_head needs a TransformersModel as the teacher, and pictures that "
                    "are drawn from the points, neither mirrored nor mixed. Set it to None."
                )

    def prepare(self, dataset: PointDataset) -> None:
        if isinstance(self.teacher, MappingTeacher):
            self.teacher.fit(dataset)
        super().prepare(dataset)
        if isinstance(self.teacher, MappingTeacher) and self.album.encoded is not None:
            self.teacher.center(self.album.encoded)
        if self.whitening is None and not self.fixed_targets:
            return
        targets = torch.cat(gather_shards(list(self._unaugmented_targets(dataset))))
        if self.whitening is not None:
            self.whitening.fit(targets)
        if self.fixed_targets:
            targets = self._whiten(targets.to(default_device()))
            self.targets = targets if self.smoothing is None else self.smoothing(targets)

    def _unaugmented_targets(self, dataset: PointDataset) -> Iterator[Tensor]:
        device = default_device()
        for batch in ordered_batches(dataset, "targets"):
            clouds = from_z_up(batch.to(device), self.up_axis)
            pair = Pair(clouds, None, self.album.look_up(clouds))
            yield self.teacher(pair, BatchGenerator(0, batch.indices, device=device)).cpu()

    def _whiten(self, targets: Tensor) -> Tensor:
        return targets if self.whitening is None else self.whitening(targets)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        if self.patch_head is not None:
            batch = replace(batch, channels={**batch.channels, _ORIGIN: batch.coords})
        pair = self.pair(batch, generator)
        if self.fixed_targets:
            targets = self.targets[send(batch.indices, self.targets.device)]
        else:
            targets = self._whiten(self.teacher(pair, generator))
        output = self._masked(pair, generator).output(self.backbone)
        losses = {"loss": self.head.loss(self.head(output.pooled).view_as(targets), targets)}
        if self.patch_head is None:
            return losses
        level = output.levels[-1]
        predicted = self.patch_head(level.features)
        patch_loss = self.patch_head.loss(predicted, self._patch_targets(level, pair))
        return {"cloud_loss": losses["loss"], "patch_loss": self.patch_head.weight * patch_loss}

    def _masked(self, pair: Pair, generator: BatchGenerator) -> Pair:
        if pair.patches is None or not self.num_hidden or self.progress >= _MASK_UNTIL_PROGRESS:
            return pair
        centers, neighbors = pair.patches
        rows = generator.uniform(0, 1, centers.shape[1]).argsort(dim=1)[:, self.num_hidden :]
        kept = gather(centers, rows), neighbors.take_along_dim(rows[..., None, None], dim=1)
        return pair._replace(patches=Patches(*kept))

    def _patch_targets(self, level: FeatureLevel, pair: Pair) -> Tensor:
        """The teacher's features where each token's nearest point lay before augmentation."""
        assert isinstance(self.teacher, MappingTeacher)
        clouds, sizes = pair.clouds, list(level.sizes)
        rows = ops.knn_indices(level.coords, clouds.coords, 1, bounds_of(sizes), clouds.bounds)
        origins = clouds.channels[_ORIGIN][rows[:, 0]]
        if len(set(sizes)) == 1:
            return self.teacher.at(pair, origins.view(len(sizes), -1, 3)).flatten(0, 1)
        features = self.teacher.at(pair, pad_sequence(list(origins.split(sizes)), batch_first=True))
        return torch.cat([cloud[:size] for cloud, size in zip(features, sizes, strict=True)])
