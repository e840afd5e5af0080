"""A student on masked and on local views learns the assignments of its EMA teacher."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.datasets.transforms import Compose, TransformConfigs
from pcssl.errors import PcsslError, require_positive
from pcssl.models import make_ema, update_ema
from pcssl.models.backbones import SonataEncoder
from pcssl.models.backbones.sonata import Level, upcast
from pcssl.models.tasks.scenes import ORIGIN, SceneTask, mean_of, with_origins
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .images import ImageDistillation
from .prototypes import PrototypeHead
from .views import cropped, draw_crops, mask_cubes

_WARM_UP = 0.05  # the share of the steps over which masks and the teacher's temperature grow
_STUDENT_TEMPERATURE = 0.1
_JITTER = 0.5  # of masked points, in voxels


class Voxels(NamedTuple):
    """One view of one scene, at the level that is distilled."""

    units: Tensor  # [voxels, width], from a head
    origins: Tensor  # [voxels, 3]: where they lay before augmentation


@MODELS.register_module()
class Sonata(SceneTask):
    """Sonata: self-distillation of coarse voxels, between two global views and several local ones.

    Each pair of numbers is a range, or a schedule's start and end. Lengths are in voxels.

    Args:
        head: Config of the two `PrototypeHead`s, for masked and for local views.
        colors: Augmentations of which the global views share one draw. Each local view has its own.
        level: The level whose up-cast features are distilled.
        global_share, local_share: A view's share of the points.
        most_points: Those shares are of at most so many points.
        local_views: The number of local views.
        lowered: Move each view's lowest point to z = 0.
        mask_size, mask_ratio: The side of the masked cubes, and their share.
        radius: Student and teacher voxels match if they lay this close before augmentation.
        temperature: The softmax temperature of the teacher's targets.
        momentum: The momentum of the teacher's EMA.
        shared_targets: The teacher's head for masked views gives all targets, as in Concerto.
        images: Config of an `ImageDistillation`, which then has half of the loss.
    """

    backbone: SonataEncoder

    def __init__(
        self,
        head: Mapping[str, Any],
        colors: TransformConfigs = (),
        level: int = 2,
        global_share: Sequence[float] = (0.4, 1.0),
        local_share: Sequence[float] = (0.1, 0.4),
        most_points: int = 65_536,
        local_views: int = 4,
        lowered: bool = True,
        mask_size: Sequence[float] = (5, 20),
        mask_ratio: Sequence[float] = (0.3, 0.7),
        radius: float = 16.0,
        temperature: Sequence[float] = (0.04, 0.07),
        momentum: Sequence[float] = (0.994, 1.0),
        shared_targets: bool = False,
        images: Mapping[str, Any] | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(most_points=most_points, local_views=local_views, radius=radius)
        backbone = self.backbone
        if not isinstance(backbone, SonataEncoder) or backbone.decoder or self.merging:
            raise PcsslError("Sonata needs a SonataEncoder without a decoder, and no merging.")
        if not 0 <= level < len(backbone.widths):
            raise PcsslError(f"model.level must be from 0 to {len(backbone.widths) - 1}.")
        self.colors, self.level = Compose(colors, "model.colors"), level
        self.shares = [global_share] * 2 + [local_share] * local_views
        self.most_points, self.lowered = most_points, lowered
        self.mask_size, self.mask_ratio, self.radius = mask_size, mask_ratio, radius
        self.temperature, self.momentum = temperature, momentum
        width = sum(backbone.widths[level:])
        self.heads = nn.ModuleList(
            MODELS.build_as(PrototypeHead, head, "model.head", in_width=width) for _ in range(2)
        )
        self.teacher = make_ema(backbone).eval()
        self.teacher_heads = nn.ModuleList(map(make_ema, self.heads[: 1 if shared_targets else 2]))
        self.images = images and MODELS.build_as(
            ImageDistillation, images, "model.images", widths=backbone.widths
        )

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        return self

    def _warmed(self, ends: Sequence[float]) -> float:
        return ends[0] + (ends[1] - ends[0]) * min(1, self.progress / _WARM_UP)

    def _views(self, batch: PointBatch, generator: BatchGenerator) -> list[PointBatch]:
        batch = with_origins(batch)
        crops = draw_crops(batch, generator, self.shares, self.most_points)
        tinted = self.colors(batch, generator)
        views = [cropped(tinted, rows, self.lowered) for rows in crops[:2]]
        views += [self.colors(cropped(batch, rows, self.lowered), generator) for rows in crops[2:]]
        return [self.augment(view, generator) for view in views]

    def _voxels(self, head: nn.Module, view: PointBatch, levels: Sequence[Level]) -> list[Voxels]:
        origins = view.channels[ORIGIN]
        for level in levels[: self.level + 1]:
            origins = ops.grid_pool(origins, level.rows, len(level.grid))
        units, sizes = head(upcast(levels[self.level :])[0]), levels[self.level].grid.sizes
        return list(map(Voxels, units.split(sizes), origins.split(sizes)))

    def _distill(
        self, kind: int, students: Sequence[Voxels], teachers: Sequence[Voxels], count: int
    ) -> list[Tensor]:
        """Each of `count` scenes' loss. Both lists run through the scenes, view after view."""
        head: Any = self.heads[kind]
        teacher_head: Any = self.teacher_heads[kind % len(self.teacher_heads)]
        pairs = []
        for student, teacher in zip(students, teachers, strict=True):
            distances, nearest = ops.knn(student.origins[None], teacher.origins[None], 1)
            rows = (distances[0, :, 0] < self.radius * self.backbone.voxel_size).nonzero()[:, 0]
            pairs.append((student.units.index_select(0, rows), teacher.units[nearest[0, rows, 0]]))
        temperature = self._warmed(self.temperature)
        scenes = [torch.cat([pair[1] for pair in pairs[first::count]]) for first in range(count)]
        offsets, losses = teacher_head.balance(scenes, temperature), []
        for units, targets in pairs:
            wanted = (teacher_head.cosines(targets) / temperature + offsets).softmax(dim=1)
            logits = head.cosines(units) / _STUDENT_TEMPERATURE
            total = functional.cross_entropy(logits, wanted, reduction="sum")
            losses.append(total / max(1, len(units)))
        return [mean_of(losses[first::count]) for first in range(count)]

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        views, count, size = self._views(batch, generator), len(batch), self.backbone.voxel_size
        masking = self._warmed(self.mask_size) * size, self._warmed(self.mask_ratio), _JITTER * size
        hidden, masks = zip(*(mask_cubes(v, generator, *masking) for v in views[:2]), strict=True)
        whole, masked, local = map(PointBatch.join, (views[:2], hidden, views[2:]))
        with torch.no_grad():
            # The student's inputs, since only its statistics of the channels are kept up.
            levels = self.teacher.encode_levels(whole, self.backbone.point_inputs(whole))
            targets = [self._voxels(head, whole, levels) for head in self.teacher_heads]
        levels = self.backbone.encode_levels(masked, masked=torch.cat(masks))
        of_masked = self._voxels(self.heads[0], masked, levels)
        of_local = self._voxels(self.heads[1], local, self.backbone.encode_levels(local))
        swapped, principal = targets[0][count:] + targets[0][:count], targets[-1][:count]
        scenes = {
            "mask_loss": (0.25, self._distill(0, of_masked, targets[0], count)),
            "cross_loss": (0.25, self._distill(0, of_masked, swapped, count)),
            "local_loss": (0.5, self._distill(1, of_local, principal * len(views[2:]), count)),
        }
        losses = {name: weight * torch.stack(values) for name, (weight, values) in scenes.items()}
        if self.images:
            values, is_shown = self.images(masked, levels, count)
            without_photos = torch.stack(list(losses.values())).sum(dim=0)
            losses["image_loss"] = values.where(is_shown, without_photos)
            losses = {name: values / 2 for name, values in losses.items()}
        return {name: values.mean() for name, values in losses.items()}

    def after_step(self) -> None:
        first, last = self.momentum
        momentum = last + (first - last) * (1 + math.cos(math.pi * self.progress)) / 2
        update_ema(self.teacher, self.backbone, momentum)
        for target, head in zip(self.teacher_heads, self.heads, strict=False):
            update_ema(target, head, momentum)
