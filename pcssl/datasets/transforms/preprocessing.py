"""Transforms of one cloud. A checkpoint records those that its encoder was trained with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.registry import TRANSFORMS
from pcssl.structures import PointCloud

from .augmentations import Augmentation

TransformConfigs = Sequence[Mapping[str, Any]]


class Preprocessing:
    """A chain of cloud transforms. With the default seed, a cloud always gives the same result."""

    def __init__(self, configs: TransformConfigs) -> None:
        self.transforms = [TRANSFORMS.build(config) for config in configs]
        for transform in self.transforms:
            if isinstance(transform, Augmentation):
                raise PcsslError(
                    f"{type(transform).__name__} acts on batches. Move it from preprocessing to "
                    "model.augmentations."
                )

    def __call__(self, cloud: PointCloud, seed: int = 0) -> PointCloud:
        rng = np.random.default_rng(seed)
        for transform in self.transforms:
            cloud = transform(cloud, rng)
        return cloud


@TRANSFORMS.register_module()
@dataclass
class NormalizeToUnitBall:
    """Move the mean to the origin, and the farthest point to distance 1.

    A cloud that is within `tolerance` of that stays exactly as it is, so that data stored
    normalised, even in half precision, has the same features with and without this transform.
    """

    tolerance: float = 1e-3

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        center = np.einsum("ij->j", cloud.points) / len(cloud)
        centered = cloud.points - center
        radius = np.sqrt(np.einsum("ij,ij->i", centered, centered).max())
        if max(np.abs(center).max(), abs(radius - 1)) <= self.tolerance:
            return cloud
        return replace(cloud, points=centered / (radius or 1.0))


@TRANSFORMS.register_module()
@dataclass
class SamplePoints:
    """Draw `count` of all the points. A smaller cloud repeats some; one of that size is kept."""

    count: int

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        if len(cloud) == self.count:
            return cloud
        return cloud.select(
            np.resize(
                rng.choice(len(cloud), min(len(cloud), self.count), replace=False), self.count
            )
        )
