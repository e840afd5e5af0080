"""Transforms of one cloud. A checkpoint records those that its encoder was trained with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from pcssl.errors import PcsslError
from pcssl.ops.filtering.downsampling import farthest_rows
from pcssl.registry import TRANSFORMS
from pcssl.structures import PointCloud

from .augmentations import Augmentation

if TYPE_CHECKING:
    from .windows import SceneWindow

TransformConfigs = Sequence[Mapping[str, Any]]


class CloudTransform:
    """A change to one cloud. Call it with the cloud and a NumPy generator."""

    # The fields that it gives every cloud, with their widths.
    adds: ClassVar[Mapping[str, int]] = {}

    def check(self) -> None:
        """Refuse, before any cloud is read, what building it was too early to tell."""

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        raise NotImplementedError

    def evaluate(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        """The form for scoring and embedding, where that differs from training's."""
        return self(cloud, rng)

    def __str__(self) -> str:
        """What `export` tells those who must do the same."""
        return f"Apply pcssl's {self!r}."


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
        windows: list[Any] = [each for each in self.transforms if hasattr(each, "tiles")]
        if windows and len(self.transforms) > 1:
            raise PcsslError("SceneWindow is a preprocessing of its own. Remove the other steps.")
        self.window: SceneWindow | None = windows[0] if windows else None  # None for objects

    @property
    def count(self) -> int | None:
        """The number of points that every cloud ends with, if there is one."""
        counts = [each.count for each in self.transforms if hasattr(each, "count")]
        return counts[-1] if counts else None

    def required(self, channels: Mapping[str, int]) -> dict[str, int]:
        """Those of a backbone's channels that the stored clouds must bring."""
        added = {name for each in self.transforms for name in each.adds}
        return {name: width for name, width in channels.items() if name not in added}

    def __call__(self, cloud: PointCloud, seed: int | None = None) -> PointCloud:
        rng = np.random.default_rng(seed or 0)
        for transform in self.transforms:
            cloud = transform.evaluate(cloud, rng) if seed is None else transform(cloud, rng)
        return cloud


@TRANSFORMS.register_module()
@dataclass
class NormalizeToUnitBall(CloudTransform):
    """Move the mean to the origin, and the farthest point to distance 1.

    A cloud that is within `tolerance` of that stays exactly as it is, so that data stored
    normalised, even in half precision, has the same features with and without this transform.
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
    center = np.einsum("ij->j", points) / len(points)
    centered = points - center
    return center, float(np.sqrt(np.einsum("ij,ij->i", centered, centered).max()))


@TRANSFORMS.register_module()
@dataclass
class SamplePoints(CloudTransform):
    """Draw `count` of all the points. A smaller cloud repeats some; one of that size is kept.

    Args:
        replace: Always draw, and with replacement, as the ShapeNetPart protocol does.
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
    """The `count` farthest points. Training draws them from the `pool` farthest, from any start."""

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
    """Draw `count` points of a mesh evenly by area, each with its face's `normal`."""

    count: int = 8192

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        from trimesh import Trimesh
        from trimesh.sample import sample_surface

        mesh = Trimesh(cloud.points, cloud.faces, process=False)
        if not mesh.area > 0:
            raise PcsslError("SampleSurface needs a mesh with faces that have an area.")
        points, faces = sample_surface(mesh, self.count, seed=int(rng.integers(2**32)))[:2]
        return PointCloud(np.asarray(points), {"normal": mesh.face_normals[faces]})
