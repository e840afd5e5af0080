"""How checkpoints of the first release recognise the objects that they have learned."""

import numpy as np

from pcssl.runtime.cache import cached_arrays, fingerprint

from .index import FolderIndex, IndexedFile
from .parsing import distinct_vertices

# Oblique, so that points on a grid still project to many values.
_DIRECTIONS = np.array([[0.91, 0.33, 0.25], [-0.29, 0.87, 0.40], [0.21, -0.45, 0.87]])
_QUANTILES = np.linspace(0, 1, 17)
# In radii. LAS and short text round to millimetres, which is this much of half a metre.
_ROUNDING = 2e-3


def profile(points: np.ndarray) -> np.ndarray:
    """The number of points, the logarithm of the size, and quantiles along three directions."""
    centered = points - points.mean(axis=0)
    radius = np.linalg.norm(centered, axis=1).max() or 1.0
    along = np.sort(_DIRECTIONS @ centered.T, axis=1)
    quantiles = along[:, (_QUANTILES * (len(points) - 1)).round().astype(int)]
    return np.append([len(points), np.log(radius)], quantiles / radius).astype(np.float32)


def _profile_of(file: IndexedFile) -> np.ndarray:
    def compute() -> dict[str, np.ndarray]:
        return {"profile": profile(distinct_vertices(file.parser.reader.read(file.path)))}

    return cached_arrays(fingerprint("profile", file.info.key), compute)["profile"]


def has_stored_profile(index: FolderIndex, stored: np.ndarray) -> np.ndarray:
    """For each file, whether it is among a checkpoint's profiles, which cannot become sketches."""
    from scipy.spatial import KDTree

    profiles = np.stack([_profile_of(file) for file in index.files])
    gaps, _ = KDTree(stored).query(profiles, p=np.inf, distance_upper_bound=2 * _ROUNDING)
    # Two samples of one shape differ by about 1 / √points, and are not copies.
    return gaps <= np.minimum(_ROUNDING, 0.1 / profiles[:, 0] ** 0.5)
