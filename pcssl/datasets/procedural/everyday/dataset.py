"""The everyday objects as a dataset."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pcssl.errors import require_share
from pcssl.registry import DATASETS
from pcssl.structures import PointCloud

from ..dataset import GeneratedObjects
from ..surfaces import sample_surfaces
from . import furniture, outdoors, things

_KINDS = {kind.__name__: kind for kind in (*furniture.KINDS, *things.KINDS, *outdoors.KINDS)}
_MAX_STRETCH, _SQUARELY = 1.2, 0.7
_SCANNED_POINTS, _FEWEST_RAYS, _MOST_RAYS = 8000, 12, 64  # rays across an object


@DATASETS.register_module()
class EverydayShapes(GeneratedObjects):
    """Generated furniture, vessels, devices, machine parts, vehicles, people and plants.

    Each of its 57 kinds is a program with random proportions and parts. Objects stand upright, and
    most face along x or y. A shape is determined by its split and index.

    Args:
        train_size, test_size: The number of shapes in each split.
        num_points: The number of points in each shape.
        scanned: The share of the shapes that are seen from one side, by a coarse and noisy scanner.
            Those repeat points.
    """

    kinds = tuple(_KINDS)

    def __init__(
        self,
        train_size: int = 20_000,
        test_size: int = 1140,
        num_points: int = 1024,
        scanned: float = 0.2,
        **inherited: Any,
    ) -> None:
        require_share(scanned=scanned)
        self.num_points, self.scanned = num_points, scanned
        super().__init__(train_size, test_size, **inherited)

    def generate(self, label: int, rng: np.random.Generator) -> PointCloud:
        is_scanned = rng.random() < self.scanned
        count = _SCANNED_POINTS if is_scanned else self.num_points
        points = sample_surfaces(_KINDS[self.kinds[label]](rng.uniform), count, rng)[0]
        points *= _MAX_STRETCH ** rng.uniform(-1, 1, 3)
        is_square = rng.random() < _SQUARELY and not is_scanned
        heading = 90 * rng.integers(4) if is_square else rng.uniform(0, 360)
        points = Rotation.from_euler("z", heading, degrees=True).apply(points - points.mean(axis=0))
        points /= np.linalg.norm(points, axis=1).max()
        if is_scanned:
            points = np.resize(rng.permutation(_scan(points, rng)), (self.num_points, 3))
        return PointCloud(points)


def _scan(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The first hit of each ray from one direction, with noise along it.

    Rays lie in rows. Where they are finer than the points, some pass through to the far side.
    """
    view = Rotation.from_euler("zx", [rng.uniform(0, 360), rng.uniform(-5, 35)], degrees=True)
    seen = view.apply(points)  # the scanner looks along y
    rays = np.exp(rng.uniform(np.log(_FEWEST_RAYS), np.log(_MOST_RAYS)))
    steps = np.array([rng.uniform(0.3, 1), 1]) * 2 / rays
    seen = seen[seen[:, 1].argsort()]
    cells, first = np.unique((seen[:, ::2] / steps).round(), axis=0, return_index=True)
    hits = seen[first]
    hits[:, ::2] = 0.7 * cells * steps + 0.3 * hits[:, ::2]
    hits[:, 1] += rng.normal(0, rng.uniform(0, 0.025), len(hits))
    return view.apply(hits, inverse=True)
