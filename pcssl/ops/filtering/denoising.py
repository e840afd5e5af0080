"""Moving the points of one noisy cloud onto its surface. Lengths are in units of the noise."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pcssl.errors import require_choice, require_positive
from pcssl.runtime import spill

from ..points.cells import cell_means, cells_of
from .fine_structure import has_fine_structure
from .graphs import (
    as_points,
    by_rows,
    distinct,
    in_blocks,
    knn_graph,
    laplacian,
    nearest,
    patches_of,
)
from .planes import Planes, blocks, dots, quadric_residuals
from .spectral import regularize

METHODS = ("planes", "laplacian")
_PROBES, _PATCH = 1000, 20
# A patch is flat below this ratio of thickness to radius, and noise-free below the second.
_FLAT, _EXACT = 0.19, 1e-6
# Noise does not grow with the patch. An estimate that grows by more than this is shape.
_GROWTH = 1.5
# Curvature and edges only thicken a patch, so the noise is read from the thinnest tenth. On a noisy
# plane, that quantile is 0.72 of the deviation (χ with 14 degrees of freedom, clipped).
_THINNEST, _THINNEST_OF_NOISE = 0.1, 0.72
_CELL = 2.0
# A point that is farther from the surface is a detail or an outlier, and stays.
_FARTHEST_MOVE = 5.0
# Where the moves have a larger mean square than noise explains, they are scaled down.
_EXPLAINED = 1.5
# The variance of the Gaussian kernel that estimates density.
_VARIANCE = 3.0
_HOPS = 48  # between neighbours, beyond which no point matters


def estimate_noise(points: ArrayLike) -> float:
    """Estimate the standard deviation of the noise. Return 0 if it cannot be told from shape.

    The estimate is the residual of quadrics fitted to patches, which grow until they are flat. Thin
    walls, layers and wires also leave residuals, but are recognised and give 0.
    """
    return _noise_of_distinct(distinct(as_points(points))[0])


def _noise_of_distinct(points: np.ndarray) -> float:
    points = np.random.default_rng(0).permutation(patches_of(points))
    count = len(points)
    while count >= 8 * _PATCH:
        flatness, noise = _roughness(points[:count])
        if flatness < _FLAT:
            is_noise = (
                flatness > _EXACT
                and _roughness(points[: count // 2])[1] < _GROWTH * noise
                and not has_fine_structure(points, count, noise)
            )
            return noise if is_noise else 0.0
        count //= 2
    return 0.0


def _roughness(sample: np.ndarray) -> tuple[float, float]:
    """The patches' ratio of thickness to radius, and the noise that would explain it."""
    distances, rows = nearest(sample[:_PROBES], sample, _PATCH)
    residuals = quadric_residuals(Planes.fit(sample, rows).local(sample[rows]))
    radii = distances[:, -1]
    thickness = np.sqrt(dots(residuals, residuals) / (_PATCH - 6)) / radii  # a quadric has 6 terms
    flatness, depth = np.quantile([thickness, thickness * radii], _THINNEST, axis=1).tolist()
    return flatness, depth / _THINNEST_OF_NOISE


def check_settings(method: str, noise: float | None) -> None:
    require_choice("method", method, METHODS)
    require_positive(noise=1 if noise is None else noise)


def denoise(points: ArrayLike, method: str = "planes", noise: float | None = None) -> np.ndarray:
    """Move points onto their surface: `[N, 3]` float64. Those over 5 × `noise` off it stay.

    Args:
        method: `planes` averages a point's projections onto its neighbours' planes, and prefers
            those that fit well. `laplacian` is reweighted Laplacian regularisation.
        noise: Its standard deviation, in the cloud's units. By default `estimate_noise`.
    """
    points = as_points(points)
    check_settings(method, noise)
    unique, inverse = distinct(points)
    if not (noise := noise or _noise_of_distinct(unique)):
        return spill.by_chunks(np.copy, points)
    center = spill.median(unique)

    def moves_of(block: np.ndarray) -> np.ndarray:
        noisy = smooth = (block - center) / noise
        for _ in range(2):
            smooth = _projected(smooth) if method == "planes" else _regularized(noisy, smooth)
        moves = -_noise_in(noisy - smooth, smooth)
        return noise * (moves + _towards_density(noisy + moves))

    return spill.by_chunks(np.add, points, spill.take(in_blocks(moves_of, unique, _HOPS), inverse))


class _Cells(NamedTuple):
    """Points merged on a grid, so that a few neighbours reach past the noise at any density."""

    centers: np.ndarray
    counts: np.ndarray
    of_point: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> "_Cells":
        cell_of_point = cells_of(points, _CELL, np.zeros(3))[1]
        return cls(cell_means(points, cell_of_point), np.bincount(cell_of_point), cell_of_point)

    def around(self, query: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the `k` nearest cells, and weights by their point counts and distances."""
        distances, rows = nearest(query, self.centers, k)
        distances /= distances[:, -1:].clip(min=1e-9)
        return rows, self.counts[rows] * np.exp(-distances * distances)


def _projected(points: np.ndarray) -> np.ndarray:
    cells = _Cells.of(points)
    planes = Planes.fit(cells.centers, *cells.around(cells.centers, 24))
    trust, moved = (planes.variances[:, 0] + 0.5) ** -2, points.copy()  # little across an edge
    all_rows, nearness = cells.around(points, 16)
    for block in blocks(len(points)):
        rows = all_rows[block]
        normals = planes.normals[rows]
        heights = dots(points[block, None] - planes.centers[rows], normals)
        weights = nearness[block] * trust[rows] / (9 + heights**2) ** 2  # less on another face
        shares = weights / weights.sum(axis=1, keepdims=True)
        moved[block] -= ((shares * heights)[:, None] @ normals)[:, 0]
    return moved


def _regularized(noisy: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """Laplacian smoothing on the guide's graph, along normals only, so points do not clump."""
    cells = _Cells.of(guide)
    graph, cell_of_point = knn_graph(cells.centers, 12), cells.of_point
    smooth = regularize(laplacian(graph), cell_means(noisy, cell_of_point), gamma=1.0)
    normals = Planes.fit(smooth, *cells.around(cells.centers, 24)).normals[cell_of_point]
    return noisy - dots(noisy - smooth[cell_of_point], normals)[:, None] * normals


def _noise_in(removed: np.ndarray, smooth: np.ndarray) -> np.ndarray:
    """The noise in what smoothing removed. Its local mean is shape, and is left in the cloud."""
    cells = _Cells.of(smooth)
    averaging = by_rows(*cells.around(cells.centers, 24), len(cells.centers))
    totals = averaging.sum(axis=1)[:, None]

    def local_mean(values: np.ndarray) -> np.ndarray:
        means = cell_means(values, cells.of_point)
        return (averaging @ (averaging @ means / totals) / totals)[cells.of_point]

    lengths = np.linalg.norm(removed, axis=1, keepdims=True).clip(min=_FARTHEST_MOVE)
    noise = removed - local_mean(removed * (_FARTHEST_MOVE / lengths))
    squares = dots(noise, noise)[:, None]
    power = local_mean(squares.clip(max=_FARTHEST_MOVE**2))
    return noise * (squares < _FARTHEST_MOVE**2) * _EXPLAINED / power.clip(min=_EXPLAINED)


def _towards_density(points: np.ndarray) -> np.ndarray:
    """Tweedie's estimate, ∇ log density. It pulls in the noisy fringe at rims and tips."""
    cells, shifts = _Cells.of(points), np.empty_like(points)
    distances, rows = nearest(points, cells.centers, 16)
    for block in blocks(len(points)):
        weights = cells.counts[rows[block]] * np.exp(-(distances[block] ** 2) / (2 * _VARIANCE))
        pulls = weights[:, None] @ (cells.centers[rows[block]] - points[block, None])
        shifts[block] = pulls[:, 0] / weights.sum(axis=1, keepdims=True)
    return shifts / _VARIANCE
