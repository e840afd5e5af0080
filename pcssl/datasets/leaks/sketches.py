"""Sketches: the few bytes that stand for a cloud. Checkpoints store them, so layouts are fixed."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from pcssl.ops.filtering.graphs import distinct
from pcssl.runtime import spill

Sketches = Sequence[np.ndarray] | np.ndarray
Loader = Callable[[int], np.ndarray]

OBJECT_PROBES = 64
SCAN_PROBES = 384
PROBE_UNIT = 8 / 32767  # An object's probes are 16-bit integers that reach 8 radii.

_CUBE = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
DIRECTIONS = _CUBE / np.linalg.norm(_CUBE, axis=1, keepdims=True)

# Lengths other than `center` and `radius` are in radii, from the center.
OBJECT = np.dtype(
    [
        ("count", "<i8"),  # of distinct points
        ("center", "<f8", 3),
        ("radius", "<f8"),  # root mean square
        ("covariance", "<f4", (3, 3)),
        ("skew", "<f4", 3),
        ("descriptor", "<f4", 23),  # invariant to rotation, shift and scale
        ("support", "<f2", len(DIRECTIONS)),  # how far the cloud reaches in each direction
        ("probes", "<i2", (OBJECT_PROBES, 3)),  # a random sample, in farthest-point order
    ]
)
SCAN = np.dtype(
    [
        ("whole", OBJECT),
        ("low", "<f8", 3),
        ("high", "<f8", 3),
        ("probes", "<f4", (SCAN_PROBES, 3)),  # a random sample, from the center of `whole`
    ]
)

_SHELLS = np.array([0.3, 0.7, 1.1, 1.5])
_POWERS = np.array([p for p in itertools.product(range(5), repeat=3) if sum(p) <= 4])
_MULTINOMIALS = [math.factorial(p.sum()) / math.prod(map(math.factorial, p)) for p in _POWERS]
# Row l holds the coefficients of the Legendre polynomial of degree l.
_LEGENDRE = np.array(
    [
        [1, 0, 0, 0, 0],
        [0, 1, 0, 0, 0],
        [-1 / 2, 0, 3 / 2, 0, 0],
        [0, -3 / 2, 0, 5 / 2, 0],
        [3 / 8, 0, -30 / 8, 0, 35 / 8],
    ]
)
_TO_HARMONICS = _LEGENDRE[:, _POWERS.sum(axis=1)] * _MULTINOMIALS
_BLOCK = 8192


def sketch_object(points: np.ndarray) -> np.ndarray:
    """The sketch of an object's `[N, 3]` finite points, N ≥ 1: a `uint8` vector of 616 bytes."""
    return _as_bytes(_describe(distinct_points(points)))


def sketch_scan(points: np.ndarray) -> np.ndarray:
    """The sketch of a scan's `[N, 3]` finite points, N ≥ 1: a `uint8` vector of 5,272 bytes."""
    points = distinct_points(points)
    sketch, count = np.zeros((), SCAN), len(points)
    sketch["low"], sketch["high"] = spill.bounds(points)
    # Of a large scan, evenly spaced ones in their order give nearly the same moments.
    whole = _describe(spill.every(points, 1 + (count - 1) // spill.MOST_ROWS))
    whole["count"] = count
    sketch["whole"] = whole
    probes = _sample(points, SCAN_PROBES)
    sketch["probes"][: len(probes)] = probes - whole["center"]
    return _as_bytes(sketch)


def as_records(sketches: Sketches, layout: np.dtype) -> np.ndarray:
    """Sketches as one structured array of `OBJECT` or `SCAN`."""
    rows = np.ascontiguousarray(sketches, dtype=np.uint8)
    return rows.reshape(len(sketches), layout.itemsize).view(layout)[:, 0]


def distinct_points(points: np.ndarray) -> np.ndarray:
    """Each point once, in float64, and in an order that does not depend on the file's."""
    points = np.asarray(points, dtype=np.float64)
    if len(points) > spill.MOST_ROWS:
        return distinct(points)[0]
    x, y, z = (points - points.min(axis=0)).T  # stored sketches depend on this order
    return points[np.unique(x + y * math.e / 3 + z * math.pi / 4, return_index=True)[1]]


def _as_bytes(sketch: np.ndarray) -> np.ndarray:
    return sketch.reshape(1).view(np.uint8)


def _sample(points: np.ndarray, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return points[rng.choice(len(points), min(count, len(points)), replace=False)]


def _describe(points: np.ndarray) -> np.ndarray:
    weights = _inlier_weights(points)
    center = points[0] + weights @ (points - points[0])
    points = points - center
    squares = np.einsum("ij,ij->i", points, points)
    radius = math.sqrt(weights @ squares) or 1.0
    points, lengths = points / radius, np.sqrt(squares) / radius

    sketch = np.zeros((), OBJECT)
    sketch["count"], sketch["center"], sketch["radius"] = len(points), center, radius
    sketch["covariance"] = covariance = (points.T * weights) @ points
    sketch["skew"] = (weights * lengths) @ points
    spreads = np.sqrt(np.linalg.eigvalsh(covariance).clip(0))
    sketch["descriptor"] = np.append(spreads, _harmonics(points, lengths, weights))
    points = points[lengths < 8]
    sketch["support"] = [(points @ direction).max() for direction in DIRECTIONS]
    probes = _farthest_first(_sample(points, OBJECT_PROBES))
    sketch["probes"][: len(probes)] = np.round(probes / PROBE_UNIT)
    return sketch


def _inlier_weights(points: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 and fade far from the bulk, so that stray points move no moment."""
    lengths = np.linalg.norm(points - points.mean(axis=0), axis=1)
    bulk = points[lengths <= np.quantile(lengths, 0.9)]
    lengths = np.linalg.norm(points - bulk.mean(axis=0), axis=1)
    weights = 1 / (1 + (lengths / (2.5 * np.quantile(lengths, 0.8) or 1.0)) ** 8)
    return weights / weights.sum()


def _harmonics(points: np.ndarray, lengths: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The norms of the spherical harmonics of degrees 0 to 4, in four soft shells.

    By the addition theorem, a squared norm is the mean of a Legendre polynomial of the cosine
    between two points, and that follows from the moments of their directions.
    """
    moments = np.zeros((len(_POWERS), len(_SHELLS)))
    for start in range(0, len(points), _BLOCK):
        rows = slice(start, start + _BLOCK)
        unit = points[rows].T / np.maximum(lengths[rows], 1e-12)
        squared = unit * unit
        powers = np.stack([np.ones_like(unit), unit, squared, squared * unit, squared * squared])
        monomials = powers[_POWERS[:, 0], 0] * powers[_POWERS[:, 1], 1] * powers[_POWERS[:, 2], 2]
        shells = np.exp(-(((lengths[rows, None] - _SHELLS) / 0.35) ** 2))
        moments += monomials @ (shells * weights[rows, None])
    return np.sqrt((_TO_HARMONICS @ moments**2).clip(0)).ravel()


def _farthest_first(points: np.ndarray) -> np.ndarray:
    """Reordered so that the first rows, from which alignments start, lie far apart."""
    order = []
    gaps = np.einsum("ij,ij->i", points, points)
    for _ in range(min(12, len(points))):
        order.append(gaps.argmax())
        distances = ((points - points[order[-1]]) ** 2).sum(axis=1)
        gaps = distances if len(order) == 1 else np.minimum(gaps, distances)
    return np.concatenate([points[order], np.delete(points, order, axis=0)])
