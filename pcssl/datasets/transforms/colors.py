"""Augmentations of `color` and `intensity`. A batch without the channel is returned unchanged."""

from dataclasses import dataclass, replace

import torch

from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .augmentations import Augmentation


@TRANSFORMS.register_module()
@dataclass
class RandomColors(Augmentation):
    """Colour jitter, for colours from 0 to 1.

    Args:
        brightness, contrast, saturation: Each cloud's is multiplied by a factor drawn uniformly
            from 1 - value to 1 + value.
        tint: Each cloud's red, green and blue are shifted by up to this much, either way.
        noise: The standard deviation of the Gaussian noise added to each point's colour.
    """

    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    tint: float = 0.05
    noise: float = 0.05

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        if (colors := batch.channels.get("color")) is None:
            return batch
        brightness, contrast, saturation = (
            batch.per_point(generator.uniform(1 - limit, 1 + limit, 1))
            for limit in (self.brightness, self.contrast, self.saturation)
        )
        colors = colors.mean(dim=1, keepdim=True).lerp(colors, saturation)
        colors = (0.5 + (colors - 0.5) * contrast) * brightness
        tint = batch.per_point(generator.uniform(-self.tint, self.tint, 3))
        colors = colors + tint + self.noise * generator.normal_per_point(batch.sizes, 3)
        return replace(batch, channels={**batch.channels, "color": colors.clamp(0, 1)})


@TRANSFORMS.register_module()
@dataclass
class RandomAutoContrast(Augmentation):
    """Blend each cloud's colours, by a random weight, with their stretch to the range 0 to 1.

    Args:
        probability: The probability that a cloud is changed.
    """

    probability: float = 0.2

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        if (colors := batch.channels.get("color")) is None:
            return batch
        low, high = (
            batch.per_point(torch.segment_reduce(colors, end, offsets=batch.offsets))
            for end in ("min", "max")
        )
        stretched = ((colors - low) / (high - low)).where(high > low, colors)
        is_changed = generator.uniform(0, 1, 1) < self.probability
        blend = batch.per_point(generator.uniform(0, 1, 1).where(is_changed, 0))
        return replace(batch, channels={**batch.channels, "color": colors.lerp(stretched, blend)})


@TRANSFORMS.register_module()
@dataclass
class RandomIntensity(Augmentation):
    """Another sensor's response, for intensities from 0 to 1.

    Args:
        gain: The standard deviation of each cloud's contrast, about 1.
        offset: The standard deviation of each cloud's shift.
    """

    gain: float = 0.15
    offset: float = 0.12

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        if (values := batch.channels.get("intensity")) is None:
            return batch
        gain, offset = batch.per_point(generator.normal(2)).split(1, dim=1)
        values = values + (values - 0.5) * self.gain * gain + self.offset * offset
        return replace(batch, channels={**batch.channels, "intensity": values})
