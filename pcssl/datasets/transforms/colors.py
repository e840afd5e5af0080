"""Augmentations of the channel `color`. They leave a batch without it as it is."""

from dataclasses import dataclass, replace

from torch import Tensor

from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .augmentations import Augmentation


class _OfColors(Augmentation):
    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        if "color" not in batch.channels:
            return batch
        colors = self.change(batch.channels["color"], batch, generator)
        return replace(batch, channels={**batch.channels, "color": colors})

    def change(self, colors: Tensor, batch: PointBatch, generator: BatchGenerator) -> Tensor:
        raise NotImplementedError


@TRANSFORMS.register_module()
@dataclass
class RandomColors(_OfColors):
    """Each cloud's brightness, contrast and saturation times 1 ± these, a tint, and noise."""

    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    tint: float = 0.05
    noise: float = 0.05

    def change(self, colors: Tensor, batch: PointBatch, generator: BatchGenerator) -> Tensor:
        brightness, contrast, saturation = (
            batch.per_point(generator.uniform(1 - limit, 1 + limit, 1))
            for limit in (self.brightness, self.contrast, self.saturation)
        )
        colors = colors.mean(dim=1, keepdim=True).lerp(colors, saturation)
        colors = (0.5 + (colors - 0.5) * contrast) * brightness
        tint = batch.per_point(generator.uniform(-self.tint, self.tint, 3))
        return (colors + tint + self.noise * generator.normal_per_point(batch.sizes, 3)).clamp(0, 1)


@TRANSFORMS.register_module()
@dataclass
class BlankColors(_OfColors):
    """Ones with normal `noise` in their place, which is PointContrast's input."""

    noise: float = 0.01

    def change(self, colors: Tensor, batch: PointBatch, generator: BatchGenerator) -> Tensor:
        return 1 + self.noise * generator.normal_per_point(batch.sizes, 3)
