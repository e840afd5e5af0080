"""ModelNet-C (Ren et al., 2022): seven corruptions of ModelNet40's test shapes, at five levels."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy

from pcssl.errors import PcsslError
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import PointCloud

from ..base import Listing, PointDataset
from ..layout import require_file, require_root
from ..transforms.corruptions import in_unit_ball
from ..transforms.preprocessing import center_and_radius
from .modelnet import MODELNET40
from .stores import Stacks

LEVELS = range(1, 6)
POINTS = 1024
_LAYOUT = "clean.h5 and <corruption>_<0 to 4>.h5"

Rng = np.random.Generator


def _scale(points: np.ndarray, level: int, rng: Rng) -> np.ndarray:
    limit = 1.5 + 0.1 * level
    scaled = points * rng.uniform(1 / limit, limit, 3)
    center, radius = center_and_radius(scaled)
    return (scaled - center) / radius


def _jitter(points: np.ndarray, level: int, rng: Rng) -> np.ndarray:
    return rng.normal(points, 0.01 * level)


def _rotate(points: np.ndarray, level: int, rng: Rng) -> np.ndarray:
    degrees = rng.uniform(-6 * level, 6 * level, 3)
    return scipy.spatial.transform.Rotation.from_euler("xyz", degrees, degrees=True).apply(points)


def _dropout_global(points: np.ndarray, level: int, rng: Rng) -> np.ndarray:
    return rng.permutation(points)[: len(points) * (7 - level) // 8]


def _dropout_local(points: np.ndarray, level: int, rng: Rng) -> np.ndarray:
    for size in _cluster_sizes(level, rng):
        distances = np.square(points - rng.choice(points)).sum(axis=1)
        points = points[np.sort(distances.argsort()[size:])]
    return points


def _add_global(points: np.ndarray, level: int, rng: Rng) -> np.ndarray:
    return np.r_[points, in_unit_ball(10 * level, rng)]


def _add_local(points: np.ndarray, level: int, rng: Rng) -> np.ndarray:
    sizes = _cluster_sizes(level, rng)
    centers = rng.choice(points, len(sizes), replace=False).repeat(sizes, axis=0)
    added = rng.normal(centers, rng.uniform(0.075, 0.125, (len(sizes), 1)).repeat(sizes, axis=0))
    return np.r_[points, added / np.square(added).sum(axis=1, keepdims=True).clip(min=1)]


def _cluster_sizes(level: int, rng: Rng) -> np.ndarray:
    count = rng.integers(1, 8)
    return rng.multinomial(100 * level, np.full(count, 1 / count))


CORRUPTIONS: dict[str, Callable[[np.ndarray, int, Rng], np.ndarray]] = {
    "scale": _scale,
    "jitter": _jitter,
    "rotate": _rotate,
    "dropout_global": _dropout_global,
    "dropout_local": _dropout_local,
    "add_global": _add_global,
    "add_local": _add_local,
}


class ReleasedCorruption(PointDataset):
    """One corruption at one level, read from ModelNet-C's released file with no preprocessing."""

    def __init__(self, root: str | Path, kind: str, level: int | None = None) -> None:
        self.path = self.file(root, kind, level)
        super().__init__("test", up_axis="y")

    @staticmethod
    def file(root: str | Path, kind: str, level: int | None = None) -> Path:
        name = f"{kind}.h5" if level is None else f"{kind}_{level - 1}.h5"
        return require_file(require_root(root, _LAYOUT) / name, _LAYOUT)

    def list_split(self, split: str) -> Listing:
        self.stacks = Stacks([self.path], len(MODELNET40))
        return Listing(self.stacks.ids, self.stacks.labels, MODELNET40)

    def read(self, row: int) -> PointCloud:
        return self.stacks(row)


class DrawnCorruption(PointDataset):
    """The preprocessed clouds of `clean`, corrupted. A cloud's draws depend on its id alone."""

    def __init__(self, clean: PointDataset, kind: str, level: int) -> None:
        if clean.preprocessing.count != POINTS:
            raise PcsslError(
                f"ModelNet-C's corruptions are of {POINTS} points, and the model's preprocessing "
                f"leaves {clean.preprocessing.count or 'any number'}. Score the released files by "
                "--cfg-options evaluation.root=FOLDER."
            )
        self.clean, self.kind, self.level = clean, kind, level
        super().__init__("test")

    def list_split(self, split: str) -> Listing:
        return Listing(self.clean.ids, self.clean.labels, self.clean.classes)

    def read(self, row: int) -> PointCloud:
        rng = derive_rng("ModelNet-C", self.kind, self.level, self.ids[row])
        return PointCloud(CORRUPTIONS[self.kind](self.clean[row].cloud.points, self.level, rng))
