"""Generated sweeps of a spinning LiDAR, cast ray by ray into a square with traffic."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pcssl.datasets.boxes.base import BoxDataset
from pcssl.errors import require_positive
from pcssl.registry import DATASETS
from pcssl.structures import Boxes, PointCloud

from .scenes import GeneratedScenes

CLASSES = ["Car", "Truck", "Pedestrian", "Cyclist"]
_SENSOR_HEIGHT = 1.8
_ELEVATIONS = (-14.0, 3.0)  # in degrees
_MIN_POINTS = 5
_NOISE, _LOST = 0.02, 0.05


class _Kind(NamedTuple):
    counts: tuple[int, int]
    size: tuple[float, float, float]
    # Solid blocks: where each starts and ends along x, y and z, in shares of the size. x is ahead.
    blocks: Sequence[Sequence[float]]
    spread: float = 0.12  # of each side of the size, either way


_SOLID = [(0, 1, 0, 1, 0, 1)]
_AXLES = [(0.1, 0.25, 0, 1, 0, 0.2), (0.72, 0.87, 0, 1, 0, 0.2)]
_CAR = [*_AXLES, (0, 1, 0, 1, 0.15, 0.58), (0.05, 0.65, 0.08, 0.92, 0.58, 1)]
_TRUCK = [*_AXLES, (0, 0.72, 0, 1, 0.25, 1), (0.77, 1, 0.04, 0.96, 0.15, 0.72)]
_LEGS = [(0, 0.3, 0.15, 0.45, 0, 0.5), (0.7, 1, 0.55, 0.85, 0, 0.5)]
_WALKER = [*_LEGS, (0.1, 0.7, 0, 1, 0.5, 0.85), (0.45, 0.75, 0.35, 0.65, 0.85, 1)]
_BICYCLE = [(0, 1, 0.42, 0.58, 0, 0.45), (0.35, 0.5, 0.15, 0.85, 0.2, 0.6)]
_TRUNK_AND_ARMS = [(0.3, 0.5, 0, 1, 0.6, 0.87), (0.45, 0.8, 0, 1, 0.62, 0.7)]
_RIDER = [*_BICYCLE, *_TRUNK_AND_ARMS, (0.45, 0.58, 0.35, 0.65, 0.87, 1)]
_SIGN = [(0.4, 0.6, 0, 1, 0, 1), (0, 1, 0, 1, 0.65, 1)]
_TREE = [(0.43, 0.57, 0.43, 0.57, 0, 1), (0, 1, 0, 1, 0.5, 1)]
# The lower-case kinds are unlabelled distractors. Several have the size of a real class.
_KINDS = {
    "Car": _Kind((6, 13), (4.3, 1.8, 1.55), _CAR),
    "Truck": _Kind((0, 3), (7.0, 2.4, 2.9), _TRUCK),
    "Pedestrian": _Kind((4, 10), (0.75, 0.65, 1.72), _WALKER),
    "Cyclist": _Kind((2, 7), (1.8, 0.65, 1.7), _RIDER),
    "container": _Kind((1, 4), (4.5, 2.0, 1.9), _SOLID, 0.3),
    "hedge": _Kind((1, 5), (3.0, 0.9, 1.2), _SOLID, 0.5),
    "cabinet": _Kind((2, 6), (0.7, 0.6, 1.4), _SOLID, 0.3),
    "sign": _Kind((3, 8), (0.7, 0.15, 2.3), _SIGN, 0.3),
    "tree": _Kind((2, 6), (2.5, 2.5, 4.0), _TREE, 0.3),
    "house": _Kind((3, 6), (12.0, 5.0, 5.0), _SOLID, 0.4),
}


@DATASETS.register_module()
class ProceduralSweeps(BoxDataset, GeneratedScenes):
    """Generated LiDAR sweeps of cars, trucks, pedestrians and cyclists among distractors.

    The sensor is at the origin. Points have an `intensity`, which is random for each object and
    says nothing of its class. An object has a box if at least five rays hit it.

    Args:
        beams: The number of lasers, one above the other.
        columns: The number of azimuth steps in one revolution.
        reach: The sensor's range, in metres.
        train_size, test_size: The number of sweeps in each split.
    """

    kind, names = "sweep", CLASSES

    def __init__(
        self,
        beams: int = 32,
        columns: int = 720,
        reach: float = 36.0,
        **inherited: Any,
    ) -> None:
        require_positive(beams=beams, columns=columns, reach=reach)
        self.reach = reach
        elevations = np.radians(np.linspace(*_ELEVATIONS, beams))
        self.turns = np.arange(columns) * (2 * np.pi / columns)
        x, y = (np.outer(trig(self.turns), np.cos(elevations)) for trig in (np.cos, np.sin))
        self.rays = np.stack([x, y, np.broadcast_to(np.sin(elevations), x.shape)], axis=2)
        super().__init__(**inherited)

    def read_points(self, row: int) -> PointCloud:
        return self.generated(row)

    def read_boxes(self, row: int) -> Boxes | None:
        return self.generated(row).boxes

    def generate(self, rng: np.random.Generator) -> PointCloud:
        slope = rng.normal(0, 0.008, 2)
        descents = self.rays[..., :2] @ slope - self.rays[..., 2]
        depths, owners = _SENSOR_HEIGHT / descents.clip(min=1e-9), np.full(descents.shape, -1)
        names, boxes = zip(*self._place(slope, rng), strict=True)
        for number, (name, box) in enumerate(zip(names, boxes, strict=True)):
            distance = np.hypot(*box[:2])
            facing = np.cos(self.turns - np.arctan2(box[1], box[0]))
            near = np.flatnonzero(facing**3 > 1 - 2 * (np.hypot(*box[3:5]) / 2 / distance) ** 2)
            hits = _cast(self.rays[near], box, np.array(_KINDS[name].blocks))
            owners[near] = np.where(hits < depths[near], number, owners[near])
            depths[near] = np.minimum(hits, depths[near])
        seen = (depths < self.reach) & (rng.random(depths.shape) > _LOST)
        owners, depths = owners[seen], depths[seen] + rng.normal(0, _NOISE, seen.sum())
        intensity = rng.uniform(0.1, 0.9, len(boxes) + 1)[owners] + rng.normal(0, 0.05, len(owners))
        counts = np.bincount(owners + 1, minlength=len(boxes) + 1)[1:]
        kept = [k for k, name in enumerate(names) if name in CLASSES and counts[k] >= _MIN_POINTS]
        return PointCloud(
            self.rays[seen] * depths[:, None],
            {"intensity": intensity.clip(0, 1).astype(np.float32)},
            boxes=Boxes.of([boxes[k] for k in kept], [CLASSES.index(names[k]) for k in kept]),
        )

    def _place(
        self, slope: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[str, np.ndarray]]:
        taken = [(np.zeros(2), 3.0)]
        for name, kind in _KINDS.items():
            for _ in range(rng.integers(*kind.counts)):
                size = np.array(kind.size) * rng.uniform(1 - kind.spread, 1 + kind.spread, 3)
                radius, nearest = np.hypot(*size[:2]) / 2, 0.65 if name == "house" else 0.15
                for distance, azimuth in rng.uniform((nearest, 0), (0.95, 2 * np.pi), (20, 2)):
                    place = self.reach * distance * np.array([np.cos(azimuth), np.sin(azimuth)])
                    if all(np.hypot(*(place - xy)) > radius + extent for xy, extent in taken):
                        taken.append((place, radius))
                        z = place @ slope - _SENSOR_HEIGHT + size[2] / 2
                        yield name, np.r_[place, z, size, rng.uniform(-np.pi, np.pi)]
                        break


def _cast(rays: np.ndarray, box: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """The distance along each `[..., 3]` ray from the origin to the first block, or infinity."""
    axes = Boxes.of(box, [0]).axes()[0].numpy()
    faces = (blocks.reshape(-1, 3, 2) - 0.5) * box[3:6, None] + (axes @ box[:3])[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossings = faces / (rays @ axes.T)[..., None, :, None]
    enters, leaves = crossings.min(axis=-1).max(axis=-1), crossings.max(axis=-1).min(axis=-1)
    return np.where((enters > 0) & (enters <= leaves), enters, np.inf).min(axis=-1)
