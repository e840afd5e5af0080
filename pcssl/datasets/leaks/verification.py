"""Deciding whether a sketch and a cloud are copies of one another.

Two samples of one surface are not copies. The sketch's probes must coincide with the cloud's own
points, far more closely than those are spaced.
"""

import math

import numpy as np

from . import alignment
from .sketches import OBJECT_PROBES, PROBE_UNIT, distinct_points

# Minus the logarithm of the probability of a coincidence. A search tries many poses.
_EVIDENCE_IN_PLACE = 16.0
_EVIDENCE_ALIGNED = 25.0
_TRIANGLES = np.array(
    [(a, b, c) for c in range(2, 12) for b in range(1, c) for a in range(b) if (a + b + c) % 3 == 0]
)
_DISJOINT_TRIANGLES = np.arange(12).reshape(4, 3)


def sampling_error(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How much a mean over a cloud changes by thinning from one count of points to the other."""
    return np.sqrt(1 / np.minimum(first, second) - 0.9 / np.maximum(first, second))


class Target:
    """A cloud, prepared for the search of other clouds' probes in it."""

    def __init__(self, points: np.ndarray, sketch: np.void) -> None:
        self.sketch = sketch
        self.count = int(sketch["count"])
        # Longest axis first, and no mirroring.
        self.axes = np.linalg.eigh(sketch["covariance"].astype(np.float64))[1][:, ::-1]
        self.axes = self.axes * np.sign(np.linalg.det(self.axes))
        points = (distinct_points(points) - sketch["center"]) / sketch["radius"]
        points = points[np.argsort(points @ self.axes[:, 0])]
        self.cloud = points @ self.axes
        self.features = _invariant_features(points, sketch)

    def matches_in_place(self, other: np.void) -> bool:
        """Whether `other` sketches a copy in the same coordinates."""
        offset = other["center"] - self.sketch["center"]
        probes = (_probes(other) * other["radius"] + offset) / self.sketch["radius"] @ self.axes
        kept = min(1.0, self.count / other["count"])
        return alignment.evidence(probes, self.cloud, kept, 0) > min(
            _EVIDENCE_IN_PLACE, 4.0 * other["count"]
        )

    def matches_moved(self, other: np.void) -> bool:
        """Whether `other` sketches a copy, after any rotation, shift and change of scale."""
        probes, count = _probes(other), int(other["count"])
        if min(count, self.count) < 6:
            return False
        kept = min(1.0, self.count / count)
        thinning = max(count, self.count) / min(count, self.count)
        error = 2.5 * float(sampling_error(other["count"], self.sketch["count"])) + 0.01
        if thinning > 1.05:
            error += 0.1  # Voxel and farthest sampling even out the density, which moves the means.
        corners = _DISJOINT_TRIANGLES[:2] if kept > 0.9 else _TRIANGLES[:24]
        corners = corners[corners.max(axis=1) < len(probes)]
        candidates = int(min(24 * thinning, 128))
        tolerance = min(0.05, 1.0 / math.sqrt(max(count, self.count)))
        features = _invariant_features(probes, other)
        placed = alignment.align(
            probes, features, self.cloud, self.features, corners, candidates, error, tolerance, kept
        )
        if not len(placed):
            return False
        if alignment.evidence(placed, self.cloud, kept, 3) > _EVIDENCE_ALIGNED:
            return True
        placed = self._refined(placed, 1.5 * tolerance)
        return alignment.evidence(placed, self.cloud, kept, 3) > _EVIDENCE_ALIGNED

    def _refined(self, probes: np.ndarray, reach: float) -> np.ndarray:
        """One step of ICP, with Umeyama's similarity transform."""
        rows = alignment.nearest_rows(probes, self.cloud, reach)
        source, target = probes[rows >= 0], self.cloud[rows[rows >= 0]]
        if len(source) < 4:
            return probes
        origin, destination = source.mean(axis=0), target.mean(axis=0)
        left, values, right = np.linalg.svd((source - origin).T @ (target - destination))
        scale = values.sum() / ((source - origin) ** 2).sum()
        return scale * (probes - origin) @ left @ right + destination


def _probes(sketch: np.void) -> np.ndarray:
    return sketch["probes"][: min(sketch["count"], OBJECT_PROBES)] * PROBE_UNIT


def _invariant_features(points: np.ndarray, sketch: np.void) -> np.ndarray:
    """Four lengths a point that no rotation changes, even where principal axes are ambiguous."""
    stretched = points @ sketch["covariance"]
    squares = np.einsum("ij,ij->i", points, points)
    along = np.einsum("ij,ij->i", points, stretched)
    rest = points - stretched / np.linalg.norm(sketch["covariance"]).clip(1e-9)
    features = np.empty((len(points), 4))
    features[:, 0] = np.sqrt(squares)
    features[:, 1] = np.sqrt(np.abs(along))
    features[:, 2] = np.sqrt(np.einsum("ij,ij->i", rest, rest))
    features[:, 3] = points @ sketch["skew"]
    return features
