"""Graphs on one cloud, as SciPy's sparse arrays, and their Laplacians."""

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import scipy
from numpy.typing import ArrayLike

from pcssl.errors import PcsslError, require_positive
from pcssl.runtime import spill

from ..kernels.dispatch import launch
from ..points.cells import sort_with_rows
from ..points.kd_tree import nearest_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_EDGES = 100_000_000
_PROBES = 256
BLOCK_POINTS = 1_000_000
_HOP_NEIGHBORS, _PATCHES = 16, 32


def as_points(points: ArrayLike) -> np.ndarray:
    """`[N, 3]` float64, which holds map coordinates."""
    values = np.asarray(points, np.float64)
    if values.shape[1:] != (3,) or not len(values):
        raise PcsslError(f"Expected one cloud of shape [points, 3], not {list(values.shape)}.")
    if not all(np.isfinite(values[part]).all() for part in spill.chunks(len(values))):
        raise PcsslError("The cloud has points that are not finite. Leave them out.")
    return np.ascontiguousarray(values)


def neighbor_rows(points: np.ndarray, k: int) -> np.ndarray:
    """`[N, k]`: each point's nearest, itself included. A smaller cloud gives fewer columns."""
    return nearest_rows(points, points, min(k, len(points)))


def nearest(query: np.ndarray, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """`knn` for one cloud in float64. A cloud of fewer than `k` points gives fewer columns."""
    from ..kernels.numba_exhaustive import measure_neighbors

    rows = nearest_rows(query, points, min(k, len(points)))
    squares, clouds = (
        np.empty(rows.shape),
        [np.ascontiguousarray(x, float) for x in (query, points)],
    )
    launch(
        measure_neighbors, len(rows), 8 * rows.size, *(x[None] for x in (*clouds, rows, squares))
    )
    return np.sqrt(squares, out=squares), rows


def distinct(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unique rows along a Z-order curve, whatever their own order, and the inverse indices."""
    from ..kernels.numba_cells import drop_repeats, morton_keys

    (low, high), size = spill.bounds(points), len(points)
    cells = 2 ** ((63 - size.bit_length()) // 3)
    keys, scale = spill.allocate(size, np.int64), (cells - 1) / max((high - low).max(), 1e-200)
    for part in spill.chunks(size):
        morton_keys(np.ascontiguousarray(points[part], float), low, scale, keys[part])
    bits = sort_with_rows(keys)
    unique = spill.take(points, spill.by_chunks(lambda part: part & (1 << bits) - 1, keys))
    inverse, done, count = spill.allocate(size, np.int32), 0, 0
    for part in spill.chunks(size):
        done, count = drop_repeats(done, part.stop, count, keys, bits, unique, inverse)
    return unique[:count], inverse


def in_blocks(
    function: Callable[[np.ndarray], np.ndarray], points: np.ndarray, hops: int
) -> np.ndarray:
    """`function(points)` for `distinct` points, where a row depends only on those within `hops`.

    A large cloud is taken a block at a time, with all that so many hops between neighbours reach.
    """
    from ..kernels.numba_graphs import within_hops

    if (size := len(points)) <= BLOCK_POINTS:
        return function(points)
    rows, seen = neighbor_rows(points, _HOP_NEIGHBORS), np.zeros(size, bool)
    for first, end in pairwise(np.linspace(0, size, 1 - -size // BLOCK_POINTS).astype(int)):
        block = np.sort(np.r_[first:end, within_hops(rows, first, end, hops, seen)])
        values = function(spill.take(points, block))[block.searchsorted(first) :][: end - first]
        if not first:
            out = spill.allocate((size, *values.shape[1:]), values.dtype)
        out[first:end] = values
        spill.release()
    return out


def patches_of(points: np.ndarray) -> np.ndarray:
    """All `distinct` points, or of a large cloud some patches that keep its density."""
    if len(points) <= BLOCK_POINTS:
        return points
    size = BLOCK_POINTS // _PATCHES
    starts = np.linspace(0, len(points) - size, _PATCHES).astype(int)
    return np.concatenate([points[start : start + size] for start in starts])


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
