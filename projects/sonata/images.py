"""Concerto's loss (Zhang et al., 2025): voxels predict what a frozen model sees in photographs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError
from pcssl.models.backbones.sonata import Level, upcast
from pcssl.models.teachers import TransformersModel
from pcssl.registry import MODELS
from pcssl.structures import PointBatch

PHOTOS, PIXELS = "photos", "pixels"


@MODELS.register_module()
class ImageDistillation(nn.Module):
    """The mean feature of an image patch's voxels predicts that patch's token.

    A sample needs the field `photos`, `[V, 3, S, S]` from 0 to 1. Its cloud needs the channel
    `pixels`: for each photograph, the point's row and column as shares of S, or -1 if it is hidden.

    Args:
        widths: Those of the backbone's stages. The task sets them.
        teacher: Config of a `TransformersModel`.
        level: The level whose up-cast features predict.
        scale: The loss is this times 1 less the cosine.
    """

    def __init__(
        self, widths: Sequence[int], teacher: Mapping[str, Any], level: int = 1, scale: float = 10.0
    ) -> None:
        super().__init__()
        self.teacher = MODELS.build_as(TransformersModel, teacher, "model.images.teacher")
        self.linear = nn.Linear(sum(widths[level:]), self.teacher.config.hidden_size)
        self.level, self.scale = level, scale

    def forward(
        self, view: PointBatch, levels: Sequence[Level], count: int
    ) -> tuple[Tensor, Tensor]:
        """For the first `count` clouds: the loss, and whether any photograph shows the cloud."""
        if PHOTOS not in view.fields or PIXELS not in view.channels:
            raise PcsslError(
                f"model.images needs a dataset with the field {PHOTOS!r} and the channel "
                f"{PIXELS!r}, as projects/sonata/README.md describes. Or set it to None."
            )
        photos = view.fields[PHOTOS][:count]
        maps = self.teacher.with_map(photos.flatten(0, 1))[1].unflatten(0, photos.shape[:2])
        pixels = view.channels[PIXELS].unflatten(1, (-1, 2))
        for level in levels[: self.level + 1]:  # the mean over the children that are seen
            seen = pixels[..., :1] >= 0
            sums = torch.cat([pixels * seen, seen], dim=2).flatten(1)
            means = ops.grid_pool(sums, level.rows, len(level.grid)).unflatten(1, (-1, 3))
            pixels = (means[..., :2] / means[..., 2:]).nan_to_num(-1)
        features, sizes = upcast(levels[self.level :])[0], levels[self.level].grid.sizes
        losses = list(map(self._scene_loss, features.split(sizes), pixels.split(sizes), maps))
        is_shown = [(part >= 0).any() for part in pixels.split(sizes)[:count]]
        return torch.stack(losses), torch.stack(is_shown)

    def _scene_loss(self, features: Tensor, pixels: Tensor, maps: Tensor) -> Tensor:
        voxels, photos = (pixels[..., 0] >= 0).nonzero().unbind(dim=1)
        side = maps.shape[-1]
        row, column = (pixels[voxels, photos] * side).long().clamp(max=side - 1).unbind(dim=1)
        patches, members = ((photos * side + row) * side + column).unique(return_inverse=True)
        pooled = ops.grid_pool(features.index_select(0, voxels).float(), members, len(patches))
        pair = self.linear(pooled).float(), maps.movedim(1, -1).flatten(0, 2)[patches]
        predicted, tokens = (values - values.mean(dim=1, keepdim=True) for values in pair)
        return (
            self.scale
            * (1 - functional.cosine_similarity(predicted, tokens)).sum()
            / max(1, len(patches))
        )
