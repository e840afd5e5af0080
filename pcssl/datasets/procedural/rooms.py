"""Generated rooms, with furniture, clutter, occlusion and noise."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from pcssl import ops
from pcssl.datasets.boxes.base import BoxDataset
from pcssl.errors import require_positive
from pcssl.registry import DATASETS
from pcssl.structures import INSTANCES, POINT_LABELS, Boxes, PointCloud

from .objects import OBJECTS
from .scenes import GeneratedScenes
from .surfaces import sample_surfaces

FURNITURE = ["bed", "chair", "desk", "lamp", "shelf", "sofa", "stairs", "table"]
CLASSES = ["floor", "wall", "clutter", *FURNITURE]
_CLUTTER = ["bottle", "goblet", "mug"]
# In metres. Every class of furniture is stretched to a size from this one range.
_SMALLEST, _LARGEST = (0.7, 0.55, 0.6), (1.4, 1.0, 1.2)
_OVERSAMPLING = 3  # before the hidden points are removed
_SCANNERS = 3
_TRIES = 40


class _Part(NamedTuple):
    label: str
    points: np.ndarray
    box: np.ndarray | None = None  # a row of Boxes.values


@DATASETS.register_module()
class ProceduralRooms(GeneratedScenes):
    """Generated rooms, with eight classes of furniture that differ in shape but not in size.

    Points have a `label` and an `instance`.

    Args:
        num_points: The maximum number of points in a room.
        max_noise: The largest standard deviation of the noise, in metres.
        train_size, test_size: The number of rooms in each split.
    """

    kind, names = "room", CLASSES
    stuff = ("floor", "wall", "clutter")

    def __init__(
        self, num_points: int = 16_000, max_noise: float = 0.015, **inherited: Any
    ) -> None:
        require_positive(num_points=num_points)
        self.num_points, self.max_noise = num_points, max_noise
        super().__init__(**inherited)

    def read(self, row: int) -> PointCloud:
        return replace(self.generated(row), boxes=None)

    def generate(self, rng: np.random.Generator) -> PointCloud:
        size = rng.uniform((4, 3.5, 1.6), (5.5, 5, 2.2))
        # The furniture has about the floor's area, and is sampled twice as densely.
        density = (
            _OVERSAMPLING * self.num_points / (3 * size[0] * size[1] + 2 * size[:2].sum() * size[2])
        )
        parts = [*_shell(size, density, rng), *_furnish(size, 2 * density, rng)]
        points = np.concatenate([part.points for part in parts])
        instances = np.repeat(range(len(parts)), [len(part.points) for part in parts])
        labels = np.array([CLASSES.index(part.label) for part in parts], np.int16)

        eyes = rng.uniform((*-0.4 * size[:2], 1.3), (*0.4 * size[:2], 1.7), (_SCANNERS, 3))
        coords = torch.tensor(points, dtype=torch.float32)
        seen = sum(ops.visible_from(coords, eye) for eye in torch.tensor(eyes, dtype=torch.float32))
        kept = rng.permutation(np.flatnonzero(np.asarray(seen)))[: self.num_points]
        points, instances = points[kept], instances[kept].astype(np.int16)
        points += rng.normal(0, rng.uniform(0, self.max_noise), points.shape)

        yaw = rng.uniform(-np.pi, np.pi)
        boxed = [index for index in np.unique(instances) if parts[index].box is not None]
        boxes = np.reshape([parts[index].box for index in boxed], (-1, 7))
        boxes[:, :3], boxes[:, 6] = _turned(boxes[:, :3], yaw), boxes[:, 6] + yaw
        fields = {POINT_LABELS: labels[instances], INSTANCES: instances}
        box_labels = [FURNITURE.index(parts[index].label) for index in boxed]
        return PointCloud(_turned(points, yaw), fields, boxes=Boxes.of(boxes, box_labels))


@DATASETS.register_module()
class ProceduralRoomBoxes(BoxDataset, ProceduralRooms):
    """The rooms of `ProceduralRooms`, with a box around each visible piece of furniture."""

    names = FURNITURE

    def read_points(self, row: int) -> PointCloud:
        return PointCloud(self.generated(row).points)

    def read_boxes(self, row: int) -> Boxes | None:
        return self.generated(row).boxes


def _turned(points: np.ndarray, angle: float) -> np.ndarray:
    cos, sin = np.cos(angle), np.sin(angle)
    return points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def _shell(size: np.ndarray, density: float, rng: np.random.Generator) -> Iterator[_Part]:
    for axis, end in ((2, 0), (0, 0), (0, 1), (1, 0), (1, 1)):
        points = rng.random((round(density * size.prod() / size[axis]), 3))
        points[:, axis] = end
        yield _Part("floor" if axis == 2 else "wall", (points - (0.5, 0.5, 0)) * size)


def _object(name: str, size: np.ndarray, density: float, rng: np.random.Generator) -> np.ndarray:
    """The points of an object stretched to fill a box of `size` that stands on the origin."""
    # The number of points depends on the box alone, so that it does not reveal the class.
    area = 1.5 * (size.prod() / size).sum()
    points, _ = sample_surfaces(OBJECTS[name](rng.uniform), max(8, round(density * area)), rng)
    points -= points.min(axis=0)
    return (points / points.max(axis=0).clip(min=1e-6) - (0.5, 0.5, 0)) * size


def _furnish(room: np.ndarray, density: float, rng: np.random.Generator) -> Iterator[_Part]:
    taken: list[tuple[np.ndarray, float]] = []

    def free_place(size: np.ndarray) -> np.ndarray | None:
        radius = 0.45 * float(np.hypot(*size[:2]))
        for place in rng.uniform(-1, 1, (_TRIES, 2)) * (room[:2] / 2 - 1.15 * radius):
            if all(np.hypot(*(place - center)) > radius + extent for center, extent in taken):
                taken.append((place, radius))
                return np.r_[place, 0]
        return None

    def clutter(place: np.ndarray | None, size: np.ndarray) -> Iterator[_Part]:
        if place is not None:
            yield _Part("clutter", _object(rng.choice(_CLUTTER), size, density, rng) + place)

    for name in rng.choice(FURNITURE, rng.integers(7, 12)):
        size, yaw = rng.uniform(_SMALLEST, _LARGEST), rng.uniform(-np.pi, np.pi)
        if (place := free_place(size)) is not None:
            points = _turned(_object(name, size, density, rng), yaw) + place
            yield _Part(name, points, np.r_[place[:2], size[2] / 2, size, yaw])
            if name in ("table", "desk", "shelf") and rng.random() < 0.5:
                top = place + np.r_[rng.uniform(-0.1, 0.1, 2), size[2]]
                yield from clutter(top, rng.uniform(0.15, 0.3, 3))
    for size in rng.uniform(0.2, 0.45, (rng.integers(2, 6), 3)):
        yield from clutter(free_place(size), size)
