"""An image model's map of features, with its saliency."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import PcsslError
from pcssl.models.teachers import ImageModel, TransformersModel
from pcssl.registry import MODELS
from pcssl.runtime.cache import fingerprint


@MODELS.register_module()
class PixelCells(ImageModel):
    """An untrained stand-in for an image model: each cell's pixels. Dark cells are salient.

    Args:
        side: Side of a cell, in pixels.
    """

    def __init__(self, side: int = 4) -> None:
        super().__init__(nn.PixelUnshuffle(side), [0.5] * 3, [0.5] * 3, f"{side} pixels")

    def with_attention(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        cells = self.frozen(1 - pictures[:, :1])
        darkness = cells.mean(dim=1) + 1e-3
        return cells, darkness / darkness.sum(dim=(1, 2), keepdim=True)


class SalientMaps:
    """A `Viewer` that gives `[n, 1 + D, rows, columns]`: the saliency, and then the features."""

    def __init__(self, teacher: ImageModel) -> None:
        if not isinstance(teacher, TransformersModel | PixelCells):
            raise PcsslError(
                "I2P-MAE needs a map of features. Set model.teacher.type=TransformersModel."
            )
        self.teacher = teacher

    @property
    def fingerprint(self) -> str:
        return fingerprint("saliency and features", self.teacher.fingerprint)

    @torch.no_grad()
    def encode(self, pictures: Tensor) -> Tensor:
        features, attention = self.teacher.with_attention(pictures)
        return torch.cat([attention[:, None], features], dim=1).float()


def at_places(maps: Tensor, places: Tensor) -> Tensor:
    """`[B, M, V, D]`, from `[B, V, D, rows, columns]` maps at `[B, V, M, 2]` places in -1 to 1."""
    grid = places.flatten(0, 1)[:, None]
    values = functional.grid_sample(
        maps.flatten(0, 1).float(), grid, padding_mode="border", align_corners=False
    )
    return values[:, :, 0].unflatten(0, maps.shape[:2]).permute(0, 3, 1, 2)
