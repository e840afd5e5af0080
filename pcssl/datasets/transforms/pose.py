"""Preprocessing for objects whose orientation is arbitrary, or whose size matters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pcssl.errors import require_choice, require_positive
from pcssl.registry import TRANSFORMS
from pcssl.structures import PointCloud

from .base import CloudTransform
from .frames import turned_cloud
from .preprocessing import NormalizeToUnitBall, center_and_radius

_ORIENTATIONS = ("fixed", "upright", "any")
# Smaller clouds would fill too few of a picture's pixels.
_MIN_RADIUS = 1 / 3


@TRANSFORMS.register_module()
@dataclass
class AlignAxes(CloudTransform):
    """Rotate a cloud about its mean onto its principal axes (PCA). It is never mirrored.

    Args:
        orientation: How the data is oriented. `fixed` leaves clouds unchanged, `upright` rotates
            them about z only, and `any` rotates them freely.
    """

    orientation: str = "any"

    def __post_init__(self) -> None:
        require_choice("orientation", self.orientation, _ORIENTATIONS)

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        if self.orientation == "fixed":
            return cloud
        dims = 2 if self.orientation == "upright" else 3
        centered = (cloud.points - cloud.points.mean(axis=0))[:, :dims]
        axes = np.linalg.eigh(centered.T @ centered).eigenvectors[:, ::-1]
        projected = centered @ axes
        skews = (projected * projected * projected).sum(axis=0)
        axes = axes * np.where(skews < 0, -1, 1)
        # Avoid a reflection by flipping the axis with the least skew, whose sign is least certain.
        axes[:, np.abs(skews).argmin()] *= np.sign(np.linalg.det(axes))
        rotation = np.eye(3)
        rotation[:dims, :dims] = axes
        return turned_cloud(cloud, rotation)

    def __str__(self) -> str:
        if self.orientation == "fixed":
            return ""
        axes = "x and y" if self.orientation == "upright" else "x, y and z"
        return (
            f"Turn the cloud about its mean so that {axes} are its principal axes, by falling "
            "variance. Point each so that the third moment along it is positive; if that mirrors "
            "the cloud, reverse the axis whose moment is smallest."
        )


@TRANSFORMS.register_module()
@dataclass
class Measure(CloudTransform):
    """Note what normalising and sampling take away, as channels that are equal at every point.

    `size` is the distance from the mean to the farthest point, and `count` the number of points.

    Args:
        size: If false, every cloud gets the size 1.
    """

    size: bool = True

    adds: ClassVar[Mapping[str, int]] = {"size": 1, "count": 1}

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        size = center_and_radius(cloud.points)[1] if self.size else 1
        measures = {"size": size, "count": len(cloud)}
        fields = {name: np.full(len(cloud), value, np.float32) for name, value in measures.items()}
        return replace(cloud, fields={**cloud.fields, **fields})

    def __str__(self) -> str:
        return ""  # `export` explains each channel that the model reads


@TRANSFORMS.register_module()
@dataclass
class NormalizeKeepingSize(CloudTransform):
    """Centre a cloud on its mean, and scale it so that larger clouds stay larger.

    A cloud whose farthest point is at r gets the radius `(r / largest) ** exponent`.

    Args:
        largest: The radius, in the files' units, that is mapped to 1.
        exponent: 1 keeps the ratios between sizes. Lower values compress them.
    """

    largest: float
    exponent: float = 1.0

    def __post_init__(self) -> None:
        require_positive(largest=self.largest, exponent=self.exponent)

    @classmethod
    def fitted(cls, radii: Sequence[float]) -> "NormalizeKeepingSize":
        """Fit to a dataset's radii. Sizes are compressed only if they span more than 1:3."""
        smallest, largest = np.quantile(list(filter(None, radii)) or [1.0], [0.02, 0.98])
        exponent = np.log(_MIN_RADIUS) / np.log(min(smallest / largest, _MIN_RADIUS))
        return cls(float(f"{largest:.4g}"), round(float(exponent), 3))

    def __call__(self, cloud: PointCloud, rng: np.random.Generator) -> PointCloud:
        radius = (center_and_radius(cloud.points)[1] / self.largest) ** self.exponent
        unit = NormalizeToUnitBall(tolerance=0.0)(cloud, rng)
        return replace(unit, points=unit.points * radius)

    def __str__(self) -> str:
        return (
            "Subtract the mean point, in float64. With r the farthest point's distance, in the "
            f"training files' unit, multiply by (r / {self.largest}) ** {self.exponent} / r."
        )
