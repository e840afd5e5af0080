"""Normals, smoothing and edge responses of one cloud, from its kNN graph."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from pcssl.errors import PcsslError, require_positive

from .graphs import as_points, by_rows, distinct, knn_graph, laplacian, nearest
from .planes import Planes, dots, group_means
from .spectral import chebyshev_filter

_NEIGHBORS = 16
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
    size, rows = len(points), nearest(points, points, k)[1]
    normals, rows = Planes.fit(points, rows).normals, rows[:, :8]
    bends = np.stack([2 - abs(dots(normals, normals[column])) for column in rows.T], axis=1)
    tree = scipy.sparse.csgraph.minimum_spanning_tree(by_rows(rows, bends, size)).tocoo()
    # Row i stands for a normal, and size + i for its opposite. Those that agree are joined.
    ends = tree.col + size * (dots(normals[tree.row], normals[tree.col]) < 0)
    pairs = np.r_[tree.row, tree.row + size], np.r_[ends, (ends + size) % (2 * size)]
    agreeing = scipy.sparse.coo_array((np.ones(len(pairs[0])), pairs), (2 * size, 2 * size))
    count, components = scipy.sparse.csgraph.connected_components(agreeing, directed=False)
    component, opposite = components.reshape(2, size)

    parts = np.unique(np.minimum(component, opposite), return_inverse=True)[1]
    outwards = points - group_means(points, parts)[parts]
    radii = np.sqrt(group_means(outwards * outwards, parts).sum(axis=1))[parts]
    votes = np.bincount(component, dots(normals, outwards) + radii * normals[:, 2], count)
    lead = votes[component] - votes[opposite]
    is_right = np.where(lead == 0, component < opposite, lead > 0)
    return np.where(is_right[:, None], normals, -normals)[inverse]


def scan_normals(points: ArrayLike) -> np.ndarray:
    """`[N, 3]` unit normals of a scene in metres with z up, on the side that was likely scanned.

    They face a point above the middle of a room, and outdoors they face up too. Neighbours then
    agree by a vote.
    """
    points, inverse = distinct(as_points(points))
    rows = nearest(points, points, _NEIGHBORS)[1]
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
    return points - _detail(unique, cutoff)[inverse]


def high_pass(points: ArrayLike, cutoff: float = 0.1) -> np.ndarray:
    """`[N]`: how far `low_pass` would move each point, mostly across the surface.

    That is large at edges and corners, and in the cloud's units.
    """
    check_cutoff(cutoff)
    points, inverse = distinct(as_points(points))
    detail = _detail(points, cutoff)
    across = dots(detail, Planes.fit(points, nearest(points, points, _NEIGHBORS)[1]).normals)
    return np.hypot(across, _ALONG_SURFACE * np.linalg.norm(detail, axis=1))[inverse]


def check_cutoff(cutoff: float) -> None:
    if not _LOWEST_CUTOFF <= cutoff <= 1:
        raise PcsslError(f"cutoff must be from {_LOWEST_CUTOFF} to 1, not {cutoff!r}.")


def _detail(points: np.ndarray, cutoff: float) -> np.ndarray:
    matrix = laplacian(knn_graph(points, _NEIGHBORS))
    half = cutoff * matrix.diagonal().mean() or 1.0
    # λ² / (λ² + half²), with one λ applied exactly: a polynomial's error would shift the cloud.
    pulls, order = matrix @ (points - points[0]), round(10 / cutoff**0.5)
    return chebyshev_filter(matrix, pulls, lambda freq: freq / (freq * freq + half * half), order)
