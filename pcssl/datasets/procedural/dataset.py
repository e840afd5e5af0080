"""The procedural objects as a dataset."""

import numpy as np
from scipy.spatial.transform import Rotation

from pcssl.datasets.base import Listing, PointDataset
from pcssl.datasets.transforms import TransformConfigs
from pcssl.registry import DATASETS
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import PointCloud

from .objects import OBJECTS
from .surfaces import sample_surfaces

_CLASSES = list(OBJECTS)
_MAX_TILT_DEGREES = 60
_MAX_STRETCH = 1.3
_MAX_NOISE = 0.03


@DATASETS.register_module()
class ProceduralShapes(PointDataset):
    """Twelve classes of composed shapes, each stretched, turned, tilted and made noisy.

    A shape is a function of its split and row alone, so the splits share none.
    """

    def __init__(
        self,
        split: str = "train",
        train_size: int = 2400,
        test_size: int = 1200,
        num_points: int = 512,
        preprocessing: TransformConfigs = (),
        limit: int | None = None,
    ) -> None:
        self.sizes = {"train": train_size, "test": test_size}
        self.num_points = num_points
        self._made: dict[int, PointCloud] = {}
        super().__init__(split, preprocessing, limit=limit)

    def list_split(self, split: str) -> Listing:
        self.source = split
        labels = np.arange(self.sizes[split]) % len(_CLASSES)
        ids = [f"{split}/{_CLASSES[label]}_{row:05d}" for row, label in enumerate(labels)]
        return Listing(ids, labels, _CLASSES)

    def read(self, row: int) -> PointCloud:
        if row not in self._made:
            rng = derive_rng("procedural", self.source, row)
            surfaces = OBJECTS[_CLASSES[row % len(_CLASSES)]](rng.uniform)
            points = sample_surfaces(surfaces, self.num_points, rng)
            points *= _MAX_STRETCH ** rng.uniform(-1, 1, 3)
            angles = [rng.uniform(0, 360), *rng.uniform(-_MAX_TILT_DEGREES, _MAX_TILT_DEGREES, 2)]
            points = Rotation.from_euler("zyx", angles, degrees=True).apply(
                points - points.mean(axis=0)
            )
            points /= np.linalg.norm(points, axis=1).max()
            self._made[row] = PointCloud(
                points + rng.normal(0, rng.uniform(0, _MAX_NOISE), points.shape)
            )
        return self._made[row]
