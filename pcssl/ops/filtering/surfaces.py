"""Normals, smoothing and edge responses of one cloud, from its kNN graph."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from pcssl.errors import PcsslError, require_positive
from pcssl.runtime import spill

from .graphs import (
    as_points,
    by_rows,
    distinct,
    in_blocks,
    knn_graph,
    laplacian,
    neighbor_rows,
    patches_of,
)
from .planes import Planes, blocks, dots
from .spectral import chebyshev_filter

_NEIGHBORS, _PLANES_AT_ONCE = 16, 1 << 16
_LOWEST_CUTOFF = 0.001
_HIGHEST_ROOM, _VOTING_ROUNDS = 6.0, 30
# Uneven sampling moves points along the surface, and says little about its shape.
_ALONG_SURFACE = 0.1


def oriented_normals(points: ArrayLike, k: int = _NEIGHBORS) -> np.ndarray:
    """`[N, 3]` unit normals of the planes through each point's `k` nearest.

    Neighbours agree in sign (Hoppe et al., 1992), and each connected part faces outwards, or
    up if it is flat. On a line, any direction across it serves.
    """
    require_positive(k=k)
    points, inverse = distinct(as_points(points))
    rows = neighbor_rows(points, k)
    normals = _normals(points, rows)
    _orient(normals, points, rows)
    return spill.take(normals, inverse)


def unoriented_normals(points: ArrayLike, k: int = _NEIGHBORS) -> np.ndarray:
    """The same normals, each of which only faces up."""
    require_positive(k=k)
    points, inverse = distinct(as_points(points))
    return spill.take(_normals(points, neighbor_rows(points, k)), inverse)


def _normals(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    normals = spill.allocate((len(rows), 3))
    for block in blocks(len(rows), _PLANES_AT_ONCE):
        normals[block] = Planes.fit(points, rows[block]).normals
        normals[block] *= np.copysign(1, normals[block, 2:])
        spill.release()
    return normals


def _orient(normals: np.ndarray, points: np.ndarray, rows: np.ndarray) -> None:
    """Flip normals in place, along a spanning tree of the least bends and then part by part."""
    from ..kernels import numba_graphs as kernels

    size, counts = len(points), np.zeros(kernels.BEND_LEVELS, np.int64)
    for part in spill.chunks(size):
        kernels.sort_edges(part.start, part.stop, normals, rows, counts, np.empty((0, 2), np.int32))
    edges = spill.allocate((size, 2 * min(kernels.EDGES_OF_POINT, rows.shape[1] - 1)), np.int32)
    edges, places = edges.reshape(-1, 2), counts.cumsum() - counts
    for part in spill.chunks(size):
        kernels.sort_edges(part.start, part.stop, normals, rows, places, edges)
    parts = np.arange(0, 2 * size, 2, dtype=np.uint32)
    for part in spill.chunks(len(edges)):
        kernels.join_signed(edges[part], parts)
    origins = points[kernels.number_signed(parts)]

    sums = np.zeros((len(origins), 9))
    for part in spill.chunks(size):
        kernels.sum_over_parts(points[part], normals[part], parts[part], origins, sums)
    _, square, facing, center, normal = np.split(sums / sums[:, :1], [1, 2, 3, 6], axis=1)
    radii = np.sqrt((square[:, 0] - dots(center, center)).clip(min=0))
    votes = facing[:, 0] - dots(normal, center) + radii * normal[:, 2]
    signs = np.outer(np.where(votes < 0, -1.0, 1.0), [1, -1]).ravel()
    for part in spill.chunks(size):
        normals[part] *= signs[parts[part], None]


def scan_normals(points: ArrayLike) -> np.ndarray:
    """`[N, 3]` unit normals of a scene in metres with z up, on the side that was likely scanned.

    They face a point above the middle of a room, and outdoors they face up too. Neighbours then
    agree by a vote.
    """
    points, inverse = distinct(as_points(points))
    rows = neighbor_rows(points, _NEIGHBORS)
    normals, (low, high) = Planes.fit(points, rows).normals, np.percentile(points, [1, 99], axis=0)
    towards = low + (high - low) * np.array([0.5, 0.5, 0.75]) - points
    towards /= np.linalg.norm(towards, axis=1, keepdims=True).clip(min=1e-9)
    towards[:, 2] += np.sign(towards[:, 2]) if high[2] - low[2] < _HIGHEST_ROOM else 2
    likeness = np.stack([dots(normals, normals[column]) ** 3 for column in rows.T], axis=1)
    votes, graph = dots(normals, towards), by_rows(rows, likeness / rows.shape[1], len(points))
    for _ in range(_VOTING_ROUNDS):
        votes = graph @ votes
    return np.where(votes[:, None] < 0, -normals, normals)[inverse]


def low_pass(points: ArrayLike, cutoff: float = 0.1) -> np.ndarray:
    """`[N, 3]`: the coordinates under a Butterworth filter on their graph.

    Args:
        cutoff: The frequency that is halved, as a share of the mean one. Lower is smoother.
    """
    check_cutoff(cutoff)
    points = as_points(points)
    unique, inverse = distinct(points)
    detail = in_blocks(
        partial(_detail, cutoff, _halved(unique, cutoff)), unique, _order(cutoff) + 4
    )
    return spill.by_chunks(np.subtract, points, spill.take(detail, inverse))


def high_pass(points: ArrayLike, cutoff: float = 0.1) -> np.ndarray:
    """`[N]`: how far `low_pass` would move each point, mostly across the surface.

    That is large at edges and corners, and in the cloud's units.
    """
    check_cutoff(cutoff)
    points, inverse = distinct(as_points(points))
    half = _halved(points, cutoff)

    def response(block: np.ndarray) -> np.ndarray:
        detail = _detail(cutoff, half, block)
        across = dots(detail, _normals(block, neighbor_rows(block, _NEIGHBORS)))
        return np.hypot(across, _ALONG_SURFACE * np.linalg.norm(detail, axis=1))

    return spill.take(in_blocks(response, points, _order(cutoff) + 4), inverse)


def check_cutoff(cutoff: float) -> None:
    if not _LOWEST_CUTOFF <= cutoff <= 1:
        raise PcsslError(f"cutoff must be from {_LOWEST_CUTOFF} to 1, not {cutoff!r}.")


def _order(cutoff: float) -> int:
    return round(10 / cutoff**0.5)


def _halved(points: np.ndarray, cutoff: float) -> float | None:
    """The frequency that is halved, if several blocks must agree on it."""
    sample = patches_of(points)
    return None if sample is points else cutoff * knn_graph(sample, _NEIGHBORS).sum(axis=1).mean()


def _detail(cutoff: float, halved: float | None, points: np.ndarray) -> np.ndarray:
    matrix = laplacian(knn_graph(points, _NEIGHBORS))
    half = halved or cutoff * matrix.diagonal().mean() or 1.0
    # λ² / (λ² + half²), with one λ applied exactly: a polynomial's error would shift the cloud.
    pulls, order = matrix @ (points - points[0]), _order(cutoff)
    return chebyshev_filter(matrix, pulls, lambda freq: freq / (freq * freq + half * half), order)
