"""A pinhole camera in a world where z is up."""

import math
from dataclasses import dataclass

import numpy as np

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Camera:
    """Looks from `eye` at `target`, with a field of view of `fov` degrees."""

    eye: Vector
    target: Vector = (0.0, 0.0, 0.0)
    up: Vector = (0.0, 0.0, 1.0)
    fov: float = 30.0

    def __post_init__(self) -> None:
        if tuple(self.eye) == tuple(self.target) or not 0 < self.fov < 180:
            raise ValueError("a camera needs an eye apart from its target, and 0 < fov < 180")

    @classmethod
    def orbit(
        cls, azimuth: float, elevation: float, distance: float = 4.0, fov: float = 28.0
    ) -> "Camera":
        """Frame the unit ball. Angles are in degrees; the azimuth runs from +x towards +y."""
        azimuth_rad, elevation_rad = math.radians(azimuth), math.radians(elevation)
        x, y, z = math.cos(azimuth_rad), math.sin(azimuth_rad), math.sin(elevation_rad)
        flat = math.cos(elevation_rad)
        eye = (distance * flat * x, distance * flat * y, distance * z)
        return cls(eye, up=(-z * x, -z * y, flat), fov=fov)

    def axes(self) -> np.ndarray:
        """`[3, 3]`, whose rows point to the picture's right, to its bottom, and into it."""
        forward = np.subtract(self.target, self.eye, dtype=np.float64)
        forward /= np.linalg.norm(forward)
        right = np.cross(forward, self.up)
        if np.linalg.norm(right) < 1e-9:  # looking along `up`, where any roll will do
            right = np.cross(forward, np.eye(3)[np.abs(forward).argmin()])
        right /= np.linalg.norm(right)
        return np.stack([right, np.cross(forward, right), forward])

    def focal_length(self, size: int) -> float:
        """In pixels, for a picture `size` pixels wide."""
        return size / 2 / math.tan(math.radians(self.fov) / 2)
