"""The procedural objects as a dataset."""

from itertools import count
from typing import Any, ClassVar

import numpy as np
from scipy.spatial.transform import Rotation

from pcssl.datasets.base import Listing, PointDataset
from pcssl.registry import DATASETS
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import POINT_LABELS, PointCloud

from .objects import OBJECTS
from .surfaces import sample_surfaces

_MAX_STRETCH = 1.3


class GeneratedObjects(PointDataset):
    """Objects of several `kinds` in turn. A subclass writes `generate`."""

    kinds: ClassVar[tuple[str, ...]]

    def __init__(self, train_size: int, test_size: int, **inherited: Any) -> None:
        self.sizes = {"train": train_size, "test": test_size}
        self._made: dict[int, PointCloud] = {}
        super().__init__(**inherited)

    def generate(self, label: int, rng: np.random.Generator) -> PointCloud:
        raise NotImplementedError

    def list_split(self, split: str) -> Listing:
        self.source = split
        labels = np.arange(self.sizes[split]) % len(self.kinds)
        ids = [f"{split}/{self.kinds[label]}_{row:05d}" for row, label in enumerate(labels)]
        return Listing(ids, labels, list(self.kinds))

    def checksums(self) -> list[str]:
        """Empty: the id and config determine a shape, whose last bits vary between CPUs."""
        return [""] * len(self)

    def read(self, row: int) -> PointCloud:
        if row not in self._made:
            rng = derive_rng("procedural", self.source, row)
            self._made[row] = self.generate(row % len(self.kinds), rng)
        return self._made[row]


@DATASETS.register_module()
class ProceduralShapes(GeneratedObjects):
    """Generated objects of twelve classes, with part labels.

    Each is stretched, rotated, tilted and made noisy. A shape is determined by its split and index,
    so the splits share none.

    Args:
        train_size, test_size: The number of shapes in each split.
        num_points: The number of points in each shape.
        max_tilt: The largest rotation about x and about y, in degrees.
        max_noise: The largest standard deviation of the noise, as a share of the radius.
    """

    kinds = tuple(OBJECTS)

    def __init__(
        self,
        train_size: int = 2400,
        test_size: int = 1200,
        num_points: int = 512,
        max_tilt: float = 60.0,
        max_noise: float = 0.03,
        **inherited: Any,
    ) -> None:
        self.num_points, self.max_tilt, self.max_noise = num_points, max_tilt, max_noise
        # Every shape of a class has the same parts, whatever its proportions.
        self._part_names = [
            sorted({surface.part for surface in build(min)}) for build in OBJECTS.values()
        ]
        numbers = count()
        self.parts = [[next(numbers) for _ in names] for names in self._part_names]
        self._first_parts = [labels[0] for labels in self.parts]
        super().__init__(train_size, test_size, **inherited)

    def generate(self, label: int, rng: np.random.Generator) -> PointCloud:
        surfaces = OBJECTS[self.kinds[label]](rng.uniform)
        points, names = sample_surfaces(surfaces, self.num_points, rng)
        points *= _MAX_STRETCH ** rng.uniform(-1, 1, 3)
        angles = [rng.uniform(0, 360), *rng.uniform(-self.max_tilt, self.max_tilt, 2)]
        points = Rotation.from_euler("zyx", angles, degrees=True).apply(
            points - points.mean(axis=0)
        )
        points /= np.linalg.norm(points, axis=1).max()
        points += rng.normal(0, rng.uniform(0, self.max_noise), points.shape)
        parts = self._first_parts[label] + np.searchsorted(self._part_names[label], names)
        return PointCloud(points, {POINT_LABELS: parts})
