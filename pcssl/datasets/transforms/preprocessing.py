"""Transforms of one cloud. A checkpoint records those that its encoder was trained with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcssl.errors import PcsslError
from pcssl.ops.filtering.downsampling import farthest_rows
from pcssl.registry import TRANSFORMS
from pcssl.runtime.spill import chunks
from pcssl.structures import PointCloud

from .augmentations import Augmentation
from .base import CloudTransform
from .windows import SceneWindow

TransformConfigs = Sequence[Mapping[str, Any]]


class Preprocessing:
    """A chain of cloud transforms. Without a seed, a cloud always gives the same result."""

    def __init__(self, configs: TransformConfigs) -> None:
        for config in configs:
            if issubclass(TRANSFORMS.resolve(config), Augmentation):
                raise PcsslError(
                    f"{config['type']} acts on batches. Move it from preprocessing to "
                    "model.augmentations."
                )
        self.transforms = [
            TRANSFORMS.build_as(CloudTransform, config, "preprocessing") for config in configs
        ]
        windows = [step for step in self.transforms if isinstance(step, SceneWindow)]
        if windows and len(self.transforms) > 1:
            raise PcsslError("SceneWindow is a preprocessing of its own. Remove the other steps.")
        self.window = windows[0] if windows else None  # None for objects

    @property
    def count(self) -> int | None:
        """The number of points that every cloud ends with, if there is one."""
        counts = [step.count for step in self.transforms if hasattr(step, "count")]
        return counts[-1] if counts else None

    def required(self, channels: Mapping[str, int]) -> dict[str, int]:
        """The backbone's channels that no transform adds, which the stored clouds must have."""
        added = {name for step in self.transforms for name in step.adds}
        return {name: width for name, width in channels.items() if name not in added}

    def __call__(self, cloud: PointCloud, seed: int | None = None) -> PointCloud:
        rng = np.random.default_rng(seed or 0)
        for transform in self.transforms:
            cloud = transform.evaluate(cloud, rng) if seed is None else transform(cloud, rng)
        return cloud


@TRANSFORMS.register_module()
@dataclass
class NormalizeToUnitBall(CloudTransform):
    """Centre a cloud on its mean, and scale it so that its farthest point is at distance 1.

    Args:
        tolerance: A cloud whose centre and radius are already this close is left unchanged. Data
            that was stored normalised, even in half precision, thus keeps its exact values.
    """

    tolerance: float = 1e-3

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        center, radius = center_and_radius(cloud.points)
        if max(np.abs(center).max(), abs(radius - 1)) <= self.tolerance:
            return cloud
        return replace(cloud, points=(cloud.points - center) / (radius or 1.0))

    def __str__(self) -> str:
        return "Subtract the mean point, in float64, and divide by the farthest point's distance."


def center_and_radius(points: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean, and the distance from it to the farthest point."""
    sums = [np.einsum("ij->j", points[part]) for part in chunks(len(points))]
    center = np.sum(sums, axis=0) / len(points)
    offsets = (points[part] - center for part in chunks(len(points)))
    return center, float(np.sqrt(max(np.einsum("ij,ij->i", part, part).max() for part in offsets)))


@TRANSFORMS.register_module()
@dataclass
class SamplePoints(CloudTransform):
    """Sample a fixed number of points at random. A cloud of exactly that size is unchanged.

    Args:
        count: The number of points. A smaller cloud repeats points to reach it.
        replace: Always sample, and with replacement, as the ShapeNetPart protocol does.
    """

    count: int
    replace: bool = False

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        if self.replace:
            return cloud.select(rng.integers(len(cloud), size=self.count))
        if len(cloud) == self.count:
            return cloud
        drawn = rng.choice(len(cloud), min(len(cloud), self.count), replace=False)
        return cloud.select(np.resize(drawn, self.count))

    def __str__(self) -> str:
        return f"Draw {self.count} points at random; repeat some if there are fewer."


@TRANSFORMS.register_module()
@dataclass
class SampleFarthestPoints(CloudTransform):
    """Farthest point sampling (FPS), from a random point in training and the first otherwise.

    Args:
        count: The number of points. A smaller cloud repeats points to reach it.
        pool: In training, select this many points by FPS, and then `count` of them at random.
    """

    count: int
    pool: int | None = None

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        start = int(rng.integers(len(cloud)))
        return SamplePoints(self.count)(_farthest(cloud, self.pool or self.count, start), rng)

    def evaluate(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        return SamplePoints(self.count)(_farthest(cloud, self.count, 0), rng)

    def __str__(self) -> str:
        return f"Keep {self.count} points by farthest point sampling, starting at the first."


def _farthest(cloud: PointCloud, count: int, start: int) -> PointCloud:
    return cloud if len(cloud) <= count else cloud.select(farthest_rows(cloud.points, count, start))


@TRANSFORMS.register_module()
@dataclass
class SampleSurface(CloudTransform):
    """Sample a mesh's surface uniformly by area. Each point gets its face's `normal`.

    Args:
        count: The number of points.
    """

    count: int = 8192

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        from trimesh import Trimesh
        from trimesh.sample import sample_surface

        mesh = Trimesh(cloud.points, cloud.faces, process=False)
        if not mesh.area > 0:
            raise PcsslError("SampleSurface needs a mesh with faces that have an area.")
        points, faces = sample_surface(mesh, self.count, seed=int(rng.integers(2**32)))[:2]
        return PointCloud(np.asarray(points), {"normal": mesh.face_normals[faces]})
