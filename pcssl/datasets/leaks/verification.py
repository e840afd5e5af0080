"""Deciding whether a sketch and a cloud are copies of one another.

Two samples of one surface are not copies. The sketch's probes must coincide with the cloud's own
points, far more closely than those are spaced.
"""

import math

import numpy as np

from . import alignment
from .coincidence import evidence
from .sketches import OBJECT_PROBES, PROBE_UNIT, distinct_points

# Minus the logarithm of the probability of a coincidence. A search tries many poses.
_EVIDENCE_IN_PLACE = 16.0
_EVIDENCE_ALIGNED = 25.0
_DENSE = 4096
_ROUNDING = 2e-3  # in radii
_TRIANGLES = np.array(
    [(a, b, c) for c in range(2, 12) for b in range(1, c) for a in range(b) if (a + b + c) % 3 == 0]
)
_DISJOINT_TRIANGLES = np.arange(12).reshape(4, 3)
# Two clouds that were thinned from one share only some of their points, but those exactly.
_LEAST_SHARED = 0.25
_EXACT = 6e-3  # in radii
_MIXED_TRIANGLES = np.random.default_rng(0).random((160, OBJECT_PROBES)).argsort(axis=1)[:, :3]


def independent_error(first: np.ndarray | int, second: np.ndarray | int) -> np.ndarray:
    """How much a mean differs between two independent samples of these counts of points."""
    return np.sqrt(1 / np.asarray(first) + 1 / np.asarray(second))


def sampling_error(first: np.ndarray | int, second: np.ndarray | int) -> np.ndarray:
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

    def copies_among(self, others: np.ndarray, candidates: list[tuple[int, str]]) -> list[int]:
        """The candidates that are copies. Each is a row of `others`, and the kind to check for."""
        checks = {
            "in place": self.matches_in_place,
            "moved": self.matches_moved,
            "sibling": self.shares_points,
        }
        copies: list[int] = []
        for row, kind in candidates:
            if row not in copies and (
                same_moments(self.sketch, others[row]) or checks[kind](others[row])
            ):
                copies.append(row)
        return copies

    def matches_in_place(self, other: np.void) -> bool:
        """Whether `other` sketches a copy in the same coordinates."""
        offset = other["center"] - self.sketch["center"]
        probes = (_probes(other) * other["radius"] + offset) / self.sketch["radius"] @ self.axes
        return self._coincides(probes, other, 0, min(_EVIDENCE_IN_PLACE, 4.0 * len(probes)))

    def matches_moved(self, other: np.void) -> bool:
        """Whether `other` sketches a copy, after any rotation, shift and change of scale."""
        probes, count = _probes(other), int(other["count"])
        # Points on one line span no triangle.
        if min(count, self.count) < 6 or other["descriptor"][1] < 1e-3:
            return False
        kept = min(1.0, self.count / count)
        thinning = max(count, self.count) / min(count, self.count)
        error = 2.5 * float(sampling_error(other["count"], self.sketch["count"])) + 0.01
        if thinning > 1.05:
            # Voxel and farthest sampling even out the density, which moves the means.
            error += 0.12
        corners = _DISJOINT_TRIANGLES[:2] if kept > 0.9 else _TRIANGLES[:40]
        corners = corners[corners.max(axis=1) < len(probes)]
        candidates = int(min(24 * thinning, 128))
        poses = 8 * candidates
        gap = np.linalg.norm(self.sketch["descriptor"] - other["descriptor"])
        is_likely = gap < 1.5 * sampling_error(count, self.count) + 0.003
        if is_likely and self.count > _DENSE:
            candidates, poses = 256, 30_000  # Many points look alike, and a copy is likely.
        elif is_likely and np.ptp(other["descriptor"][:3]) < 0.15:
            candidates, poses = 128, 8_000  # On a round shape, too, many points look alike.
        tolerance = min(0.05, 1.0 / math.sqrt(max(count, self.count)))
        features = _invariant_features(probes, other)
        placed = alignment.align(
            probes,
            features,
            self.cloud,
            self.features,
            corners,
            candidates,
            poses,
            error,
            tolerance,
            kept,
        )
        if len(placed) == 0:
            return False
        return self._coincides(placed, other, 3, _EVIDENCE_ALIGNED) or self._coincides(
            self._refined(placed, 1.5 * tolerance), other, 3, _EVIDENCE_ALIGNED
        )

    def shares_points(self, other: np.void) -> bool:
        """Whether both were thinned from one cloud, each in its own way, and perhaps moved."""
        probes, error = _probes(other), float(independent_error(self.count, other["count"]))
        if len(probes) < 32 or other["descriptor"][1] < 1e-3:
            return False
        placed = alignment.align(
            probes,
            _invariant_features(probes, other),
            self.cloud,
            self.features,
            _MIXED_TRIANGLES[_MIXED_TRIANGLES.max(axis=1) < len(probes)],
            candidates=32 if self.count <= _DENSE else 64,
            poses=32,
            error=2 * error + 0.01,
            tolerance=_EXACT,
            kept=_LEAST_SHARED,
        )
        if len(placed) == 0:
            return False
        ratios, controls = alignment.nearest_ratios(placed, self.cloud, float(len(placed)))
        is_evident = evidence(ratios, controls, _LEAST_SHARED / 2, 3) > _EVIDENCE_ALIGNED
        return is_evident and not self._is_stretched(placed[ratios < 0.1])

    def _coincides(self, probes: np.ndarray, other: np.void, fitted: int, needed: float) -> bool:
        kept = min(1.0, self.count / other["count"])
        share = 0.75 * kept if kept > 0.8 else 0.5 * kept
        ratios, controls = alignment.nearest_ratios(probes, self.cloud, (1 - share) * len(probes))
        if not len(ratios):
            return False
        if evidence(ratios, controls, share, fitted) > needed:
            return not self._is_stretched(probes[ratios < 0.5])
        # Rounding can move a dense cloud's points as far as they are spaced. Any two dense samples
        # of a plane agree as well as that, so flat clouds are left out.
        solid = len(probes) == OBJECT_PROBES and other["descriptor"][0] > 10 * _ROUNDING
        if (
            solid
            and self.count > _DENSE
            and alignment.nearest_rows(probes, self.cloud, _ROUNDING).min() >= 0
        ):
            return True
        # On a grid a coincidence proves little, so every probe must have one, and the shapes agree.
        gap = np.linalg.norm(self.sketch["descriptor"] - other["descriptor"])
        return bool(
            len(probes) == OBJECT_PROBES
            and ratios.max() < 0.03
            and gap < 1.5 * math.sqrt(abs(1 / other["count"] - 1 / self.count))
        )

    def _is_stretched(self, probes: np.ndarray) -> bool:
        """Whether the points differ by a stretch, as those of two shapes from one template do."""
        if len(probes) < 8:
            return False
        target = self.cloud[alignment.nearest_rows(probes, self.cloud, 0.4)]
        source, target = probes - probes.mean(axis=0), target - target.mean(axis=0)
        affine = np.linalg.lstsq(source, target - source, rcond=1e-3)[0] + np.eye(3)
        if not 0.7 < abs(np.linalg.det(affine)) < 1.4:  # Denoising flattens a noisy plane.
            return False
        misfit = np.linalg.norm(source @ _similarity(source, target) - target)
        rest = np.linalg.norm(source @ affine - target)
        return bool(misfit > max(0.003 * math.sqrt(len(probes)), 3 * rest))

    def _refined(self, probes: np.ndarray, reach: float) -> np.ndarray:
        """One step of ICP."""
        rows = alignment.nearest_rows(probes, self.cloud, reach)
        source, target = probes[rows >= 0], self.cloud[rows[rows >= 0]]
        origin, destination = source.mean(axis=0), target.mean(axis=0)
        return (probes - origin) @ _similarity(source - origin, target - destination) + destination


def same_moments(first: np.void, second: np.void) -> bool:
    """Whether two clouds' moments agree far better than those of two samples of a surface would.

    This finds a denoised or jittered copy whose points moved as far as they are spaced.
    """
    count = first["count"]
    if abs(count - second["count"]) > 0.01 * count:
        return False
    gaps = first["descriptor"] - second["descriptor"]
    # As variances, because jitter adds much to the spread across a plane.
    gaps[:3] *= first["descriptor"][:3] + second["descriptor"][:3]
    gap = np.linalg.norm(gaps)
    if _same_place(first, second) and gap < 0.03:
        return True
    limit = min(max(0.1 / math.sqrt(count), 3e-4), 4e-3)
    if gap < limit or gap > 2.5 * limit:
        return bool(gap < limit)
    # If the clouds face the same way, eight more numbers can agree.
    facing = [np.linalg.norm(first[name] - second[name]) for name in ("covariance", "skew")]
    return math.hypot(gap, *facing) < 2.5 * limit


def _same_place(first: np.void, second: np.void) -> bool:
    """Whether the centers, and the moments that denoising leaves alone, agree in place.

    Denoising takes the noise's variance off the covariance, but turns no axis.
    """
    shift = np.linalg.norm(first["center"] - second["center"]) / first["radius"]
    a, b = first["covariance"], second["covariance"]
    turn, stretch = np.linalg.norm(a @ b - b @ a), np.linalg.norm(a - b)
    skew = np.linalg.norm(first["skew"] - second["skew"])
    limit = 0.1 / math.sqrt(max(first["count"], 256))
    # Clouds that were each centered agree in their centers, which then prove nothing.
    if np.linalg.norm(first["center"]) < 2e-3 * first["radius"]:
        limit *= 0.6
    return bool(math.hypot(shift, turn, skew, stretch / 2) < limit)


def _similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The scaled orthogonal matrix that best takes centered points to others (Umeyama, 1991)."""
    left, values, right = np.linalg.svd(source.T @ target)
    return left @ right * values.sum() / max((source**2).sum(), 1e-12)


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
