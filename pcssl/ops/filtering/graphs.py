"""Graphs on one cloud, as SciPy's sparse arrays, and their Laplacians."""

from typing import TYPE_CHECKING

import numpy as np
import scipy
import torch
from numpy.typing import ArrayLike

from pcssl.errors import PcsslError, require_positive

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_EDGES = 100_000_000
_PROBES = 256


def as_points(points: ArrayLike) -> np.ndarray:
    """`[N, 3]` float64, which holds map coordinates."""
    values = np.asarray(points, np.float64)
    if values.shape[1:] != (3,) or not len(values):
        raise PcsslError(f"Expected one cloud of shape [points, 3], not {list(values.shape)}.")
    if not np.isfinite(values).all():
        raise PcsslError("The cloud has points that are not finite. Leave them out.")
    return values


def nearest(query: np.ndarray, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """`knn` for one cloud in float64. A cloud of fewer than `k` points gives fewer columns."""
    tree = scipy.spatial.KDTree(points, balanced_tree=False)
    return tree.query(query, range(1, min(k, len(points)) + 1), workers=torch.get_num_threads())


def distinct(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unique rows, sorted so that neighbours are close in memory, and the inverse indices."""
    order = np.lexsort(points.T)
    ordered, inverse = points[order], np.empty(len(points), np.int64)
    is_new = np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)]
    inverse[order] = is_new.cumsum() - 1
    return ordered[is_new], inverse


def by_rows(columns: np.ndarray, values: np.ndarray, width: int) -> "csr_array":
    """A sparse `[M, width]` matrix from `[M, k]` column indices and values."""
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return scipy.sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(columns), width))


def knn_graph(points: ArrayLike, k: int = 10, sigma: float | None = None) -> "csr_array":
    """Symmetric `[N, N]` weights exp(-d² / sigma²), where either is among the other's `k` nearest.

    Args:
        sigma: By default the geometric mean of both ends' mean distances to their `k` nearest, so
            that the weights depend on neither scale nor density.
    """
    points = as_points(points)
    require_positive(k=k, sigma=1 if sigma is None else sigma)
    size, k = len(points), min(k, len(points) - 1)
    _check_edges(size * k, "k")
    distances, rows = nearest(points, points, k + 1)
    is_other = rows != np.arange(size)[:, None]
    is_other[is_other.all(axis=1), -1] = False  # repeats of a point can crowd it out
    distances, rows = distances[is_other].reshape(size, k), rows[is_other].reshape(size, k)
    scale = distances.sum(axis=1) / max(k, 1)
    squares = scale[:, None] * scale[rows] if sigma is None else np.full(rows.shape, sigma**2)
    squares = np.where(squares, squares, scale[:, None] ** 2)  # the other end is all duplicates
    graph = by_rows(rows, np.exp(-(distances**2) / np.where(squares, squares, 1)), size)
    return graph.maximum(graph.T)


def radius_graph(points: ArrayLike, radius: float, sigma: float | None = None) -> "csr_array":
    """The same weights, between all points within `radius`. `sigma` is half of that by default."""
    points, sigma = as_points(points), radius / 2 if sigma is None else sigma
    require_positive(radius=radius, sigma=sigma)
    size, tree = len(points), scipy.spatial.KDTree(points)
    probes = points[np.random.default_rng(0).integers(size, size=_PROBES)]
    _check_edges(size * tree.query_ball_point(probes, radius, return_length=True).mean(), "radius")
    first, second = tree.query_pairs(radius, output_type="ndarray").T
    weights = np.exp(-(((points[first] - points[second]) / sigma) ** 2).sum(axis=1))
    upper = scipy.sparse.csr_array((weights, (first, second)), (size, size))
    return upper + upper.T


def _check_edges(count: float, setting: str) -> None:
    if count > _MAX_EDGES:
        raise PcsslError(
            f"The graph would have about {count:,.0f} edges, and the limit is {_MAX_EDGES:,}. "
            f"Lower {setting}, or downsample the cloud."
        )


def laplacian(graph: "csr_array", normalized: bool = False) -> "csr_array":
    """D - W, or with `normalized` I - D^-½ W D^-½. A point without edges has a row of zeros."""
    return scipy.sparse.csr_array(scipy.sparse.csgraph.laplacian(graph, normed=normalized))
