"""Corruptions for robustness tests, applied before preprocessing. Lengths are in object radii."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from pcssl.errors import PcsslError, require_choice
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import PointCloud

from .frames import turned_cloud
from .preprocessing import SamplePoints, center_and_radius


def _noise(cloud: PointCloud, deviation: float, rng: np.random.Generator) -> PointCloud:
    scale = deviation * center_and_radius(cloud.points)[1]
    return replace(cloud, points=cloud.points + scale * rng.standard_normal(cloud.points.shape))


def _outliers(cloud: PointCloud, share: float, rng: np.random.Generator) -> PointCloud:
    """Replace a share of the points by points drawn uniformly from the bounding ball."""
    (center, radius), points = center_and_radius(cloud.points), cloud.points.copy()
    rows = rng.permutation(len(cloud))[: round(share * len(cloud))]
    points[rows] = center + radius * in_unit_ball(len(cloud), rng)[rows]
    return replace(cloud, points=points)


def _dropout(cloud: PointCloud, share: float, rng: np.random.Generator) -> PointCloud:
    return _drop_highest(cloud, share, rng.random(len(cloud)))


def _occlusion(cloud: PointCloud, share: float, rng: np.random.Generator) -> PointCloud:
    """Remove the share of the points that lies beyond a random plane."""
    return _drop_highest(cloud, share, cloud.points @ _directions(1, rng)[0])


def _rotation(cloud: PointCloud, degrees: float, rng: np.random.Generator) -> PointCloud:
    rotation = scipy.spatial.transform.Rotation.from_rotvec(degrees * _directions(1, rng)[0], True)
    return turned_cloud(cloud, rotation.as_matrix())


def in_unit_ball(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random((count, 1)) ** (1 / 3) * _directions(count, rng)


def _directions(count: int, rng: np.random.Generator) -> np.ndarray:
    vectors = rng.standard_normal((count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _drop_highest(cloud: PointCloud, share: float, keys: np.ndarray) -> PointCloud:
    return cloud.select(np.sort(np.argsort(keys)[: max(1, round((1 - share) * len(cloud)))]))


@dataclass(frozen=True)
class Kind:
    apply: Callable[[PointCloud, float, np.random.Generator], PointCloud]
    meaning: str  # what a strength measures
    strengths: tuple[float, ...]
    strongest: float = 1.0


KINDS = {
    "noise": Kind(_noise, "deviation over radius", (0.01, 0.02, 0.04, 0.08)),
    "outliers": Kind(_outliers, "share of points replaced", (0.01, 0.02, 0.05, 0.1)),
    "dropout": Kind(_dropout, "share of points dropped", (0.25, 0.5, 0.75, 0.875)),
    "occlusion": Kind(_occlusion, "share of points hidden", (0.1, 0.2, 0.35, 0.5)),
    "rotation": Kind(_rotation, "degrees", (10, 20, 45, 90), 180),
}


@dataclass(frozen=True)
class Corruption:
    """One kind of corruption at one strength. A sample's random draws depend on its id alone."""

    kind: str
    strength: float

    def __post_init__(self) -> None:
        require_choice("A corruption", self.kind, KINDS)
        strongest = KINDS[self.kind].strongest
        if not 0 < self.strength <= strongest:
            raise PcsslError(
                f"A strength of {self.kind} is above 0 and up to {strongest:g}, not "
                f"{self.strength!r}."
            )

    def __call__(self, cloud: PointCloud, name: str, count: int | None) -> PointCloud:
        """Corrupt the sample with the id `name`. Preprocessing then leaves `count` points."""
        rng, size = derive_rng("corruption", self.kind, name), len(cloud)
        # Sample first, or dropout would only remove points that preprocessing discards anyway.
        if self.kind == "dropout" and count and size > count:
            cloud = SamplePoints(count)(cloud, rng)
        cloud = KINDS[self.kind].apply(cloud, self.strength, rng)
        return cloud if count else SamplePoints(size)(cloud, rng)
