"""Tests that tell thin walls, layers and wires from the noise that they resemble.

Noise blurs everything finer than its deviation, and its residuals are bell-shaped. Each test looks
for something that noise of the estimated deviation would have erased.
"""

from itertools import combinations

import numpy as np

from .graphs import nearest
from .planes import Planes, dots, quadric_residuals, quadric_terms

_PROBES, _PROBES_IN_DOUBT = 1000, 8000
_DOUBT = 0.3  # by which a strength from the fewer probes varies with their draw
# For each statistic: its value under Gaussian noise, and the value that alone proves structure.
_SHARE_ON_SHEETS = 0.08, 0.2
_KURTOSIS = 2.8, 2.1  # of 40 residuals; two walls give under 2, and uniform noise about 2.2
_SHARE_OF_WIRES = 0.0, 0.15
# A point within this many deviations of a sheet lies on it. However the sheet is chosen, Gaussian
# noise puts at most 8% of points that close, provided that the choice does not depend on them.
_ON_SHEET = 0.1
# The cosine between a wall and its patch. The plane that a scanner sweeps cuts across the surface.
_MIN_ALIGNMENT = 0.9
# A coordinate with fewer distinct values may be a stack of layers, and is not taken as rounded.
_MIN_LEVELS = 30


def has_fine_structure(points: np.ndarray, count: int, noise: float) -> bool:
    """Whether what looks like noise of this deviation is the cloud's shape.

    Args:
        points: `[N, 3]`, distinct and in random order.
        count: Patches of the first `count` points are wider than the noise is thick.
    """
    points = _dithered((points - points[0]) / noise)
    patches = nearest(points[:_PROBES], points[:count], 40)[1]
    others = (
        _strength(_median_kurtosis(points, patches), *_KURTOSIS),
        _strength(_share_of_wires(points, patches[:, :20]), *_SHARE_OF_WIRES),
    )
    for probes in (_PROBES, _PROBES_IN_DOUBT):
        signs = _strength(_share_on_sheets(points, probes), *_SHARE_ON_SHEETS), *others
        strength = max(*signs, sum(signs))  # a mixed shape shows a little of each
        if abs(strength - 1) > _DOUBT:
            break
    return strength > 1


def _strength(value: float, under_noise: float, sufficient: float) -> float:
    return (value - under_noise) / (sufficient - under_noise)


def _dithered(points: np.ndarray) -> np.ndarray:
    """Spread rounded coordinates over their step. Rounding is noise, but forms exact layers."""
    gaps = [np.diff(np.unique(column)) for column in points[: 20 * _PROBES].T]
    steps = np.array([np.median(axis_gaps) if len(axis_gaps) else 0 for axis_gaps in gaps])
    rounding_steps = steps[[_is_rounded(axis_gaps) for axis_gaps in gaps]]
    # Level ground has few heights, but shares its step with x and y.
    steps *= np.isclose(steps[:, None], rounding_steps, rtol=0.01).any(axis=1)
    return points + steps * np.random.default_rng(0).uniform(-0.5, 0.5, points.shape)


def _is_rounded(gaps: np.ndarray) -> bool:
    """Whether a coordinate's distinct values are many, evenly spaced and no coarser than noise."""
    if len(gaps) < _MIN_LEVELS:
        return False
    is_even = np.isclose(gaps[1:], gaps[:-1], rtol=0.1)  # a depth camera's steps grow slowly
    return bool(is_even.mean() > 0.5 and np.median(gaps) < 5)


def _share_of_wires(points: np.ndarray, patches: np.ndarray) -> float:
    """The share of patches that are long, and hardly wider than the noise."""
    _, width, length = Planes.fit(points, patches).variances.T
    return float(np.mean((width < 3) & (width < length / 4)))


def _median_kurtosis(points: np.ndarray, patches: np.ndarray) -> float:
    """Of the patches' residuals. It is low for two walls or a tube, which have a hollow middle."""
    squares = quadric_residuals(Planes.fit(points, patches).local(points[patches])) ** 2
    return float(np.median((squares**2).mean(axis=1) / squares.mean(axis=1).clip(min=1e-12) ** 2))


def _share_on_sheets(points: np.ndarray, probes: int) -> float:
    """How often a surface fitted to some of a point's neighbours passes through the point itself.

    The share is taken among the best-fitting quarter, for planes and for quadrics. The larger of
    the two is returned.
    """
    distances, rows = nearest(points[:probes], points, 31)
    patches = Planes.fit(points, rows[:, 1:24]).local(points[rows])
    # In a dense cloud, a patch is smaller than the noise, and any sheet passes near its middle.
    patches /= (distances[:, 19, None, None] / 4).clip(max=1)
    # Neighbours on one scan line share a plane whatever the noise, so they prove nothing.
    _, width, length = Planes.fit(points, rows[:, :8]).variances.T
    patches, counted = patches[width > 0.3 * length], len(rows) // 4
    hits = []
    for fit_sheets, support in ((_distances_to_planes, 7), (_distances_to_quadrics, 12)):
        to_sheets = fit_sheets(patches)  # [patches, sheets, points], the held-out point first
        misfits = np.partition(to_sheets[..., 1:], support - 1)[..., support - 1]
        held_out = to_sheets[np.arange(len(patches)), misfits.argmin(axis=1), 0]
        best_fitted = np.argsort(misfits.min(axis=1))[:counted]
        hits.append(int(np.sum(held_out[best_fitted] < _ON_SHEET)))
    return max(hits) / counted


def _distances_to_planes(patches: np.ndarray) -> np.ndarray:
    """Distances to the planes through any 3 of the 7 nearest; infinite for misaligned planes."""
    triples = np.array(list(combinations(range(1, 8), 3)))
    first, second, third = (patches[:, column] for column in triples.T)
    normals = np.cross(second - first, third - first)
    normals /= np.linalg.norm(normals, axis=2, keepdims=True).clip(min=1e-12)
    distances = abs(normals @ patches[:, :24].swapaxes(1, 2) - dots(normals, first)[..., None])
    return np.where(abs(normals[..., :1]) >= _MIN_ALIGNMENT, distances, np.inf)


def _distances_to_quadrics(patches: np.ndarray) -> np.ndarray:
    """Distances to three robust quadrics, started from the upper, lower and nearest points."""
    heights, terms = patches[..., :1], quadric_terms(patches)

    def residuals(weights: np.ndarray) -> np.ndarray:
        weighted = terms[:, 1:].swapaxes(1, 2) * (weights[:, None] + 1e-6)
        gram = weighted @ terms[:, 1:] + 1e-9 * np.eye(terms.shape[2])
        return (heights - terms @ np.linalg.solve(gram, weighted @ heights[:, 1:]))[..., 0]

    is_above = residuals(np.ones_like(heights[:, 1:, 0]))[:, 1:] > 0
    is_near = np.arange(is_above.shape[1])[None] < 12
    sheets = []
    for weights in (is_above, ~is_above, is_near):
        for scale in (1, 0.5, 0.3, 0.2, 0.1):  # Geman-McClure weights, ever narrower
            weights = (1 + (residuals(weights)[:, 1:] / scale) ** 2) ** -2
        sheets.append(abs(residuals(weights)))
    return np.stack(sheets, axis=1)
