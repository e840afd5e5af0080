"""Rotations about the coordinate axes."""

import math
from dataclasses import dataclass

import torch

from pcssl.errors import PcsslError
from pcssl.registry import TRANSFORMS
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .augmentations import Augmentation, transformed


@TRANSFORMS.register_module()
@dataclass
class RandomAxisRotation(Augmentation):
    """A rotation of up to `degrees` either way, about one of the `axes`, drawn for each cloud.

    Args:
        right_angles: Round the angle to a multiple of 90°.
        probability: That a cloud is rotated at all.
    """

    axes: str = "xyz"
    degrees: float = 180.0
    right_angles: bool = False
    probability: float = 1.0

    def __post_init__(self) -> None:
        if not self.axes or set(self.axes) - set("xyz"):
            raise PcsslError(
                f"RandomAxisRotation's axes must be letters of 'xyz', not {self.axes!r}."
            )
        if not 0 <= self.probability <= 1:
            raise PcsslError(
                f"RandomAxisRotation's probability must be from 0 to 1, not {self.probability}."
            )

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        identity = torch.eye(3, device=batch.coords.device)
        choices = send(["xyz".index(axis) for axis in self.axes], identity.device)
        axes = identity[choices[generator.integers(0, len(self.axes))]]
        degrees = generator.uniform(-self.degrees, self.degrees, 1, 1)
        if self.right_angles:
            degrees = 90 * (degrees / 90).round()
        is_rotated = generator.uniform(0, 1, 1, 1) < self.probability
        angles = degrees.where(is_rotated, 0) * (math.pi / 180)
        # Rodrigues' formula.
        cross = torch.linalg.cross(identity[None], axes[:, None])
        outer = axes[:, :, None] * axes[:, None]
        return transformed(batch, angles.cos() * (identity - outer) + angles.sin() * cross + outer)
