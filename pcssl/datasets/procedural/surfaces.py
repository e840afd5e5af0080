"""Simple surfaces, from which points are drawn evenly by area."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Surface(NamedTuple):
    area: float
    draw: Callable[[np.random.Generator, int], np.ndarray]  # count to [count, 3]
    part: str = ""


def part(name: str, surfaces: Sequence[Surface]) -> list[Surface]:
    return [surface._replace(part=name) for surface in surfaces]


def box(center: ArrayLike, size: ArrayLike) -> list[Surface]:
    sides = np.asarray(size, float)
    face_areas = sides.prod() / sides

    def draw(rng: np.random.Generator, count: int) -> np.ndarray:
        points = rng.random((count, 3)) - 0.5
        axes = np.searchsorted(face_areas.cumsum(), rng.random(count) * face_areas.sum())
        rows = np.arange(count)
        points[rows, axes] = np.copysign(0.5, points[rows, axes])
        return points * sides + np.asarray(center)

    return [Surface(2 * face_areas.sum(), draw)]


def tube(
    start: ArrayLike, end: ArrayLike, radius: float, end_radius: float | None = None
) -> list[Surface]:
    """The side of a cylinder or a cone."""
    first, last = radius, radius if end_radius is None else end_radius
    origin = np.asarray(start, float)
    axis = np.asarray(end, float) - origin
    length = float(np.linalg.norm(axis))
    across = np.linalg.svd(axis[None])[2][1:]

    def draw(rng: np.random.Generator, count: int) -> np.ndarray:
        share, angle = rng.random(count), rng.uniform(0, 2 * np.pi, count)
        # The wider end holds more of the area.
        radii = np.sqrt(first**2 + share * (last**2 - first**2))
        along = share * (first + last) / (first + radii)
        ring = np.stack([np.cos(angle), np.sin(angle)], axis=1) @ across
        return origin + along[:, None] * axis + radii[:, None] * ring

    return [Surface(np.pi * (first + last) * np.hypot(length, last - first), draw)]


def lathe(*profile: tuple[float, float]) -> list[Surface]:
    """The surface that a line through (radius, height) points sweeps about the z axis."""
    return [
        side
        for (radius, z), (next_radius, next_z) in pairwise(profile)
        for side in tube((0, 0, z), (0, 0, next_z + 1e-6), radius, next_radius)
    ]


def pipe(path: Sequence[ArrayLike], radius: float) -> list[Surface]:
    return [side for start, end in pairwise(path) for side in tube(start, end, radius)]


def sample_surfaces(
    surfaces: Sequence[Surface], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`[count, 3]` points in a random order, and the name of each one's part."""
    areas = np.array([surface.area for surface in surfaces])
    counts = rng.multinomial(count, areas / areas.sum())
    points = np.concatenate([s.draw(rng, n) for s, n in zip(surfaces, counts, strict=True)])
    order = rng.permutation(count)
    return points[order], np.repeat([surface.part for surface in surfaces], counts)[order]
