"""Walks over a table of each point's neighbours."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel

from .simd import broadcast, load, store, total, zeros

WIDTH = 8  # of a vector


@cpu_kernel
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@cpu_kernel
def join_level_neighbors(
    rows: np.ndarray, heights: np.ndarray, step: float, parents: np.ndarray
) -> None:
    """Join the sets of neighbours that differ by less than `step`. A root is its lowest member."""
    for point in range(len(rows)):
        for other in rows[point]:
            if abs(heights[other] - heights[point]) < step:
                first, second = _root(parents, point), _root(parents, other)
                parents[max(first, second)] = min(first, second)


@cpu_kernel
def number_sets(parents: np.ndarray) -> np.ndarray:
    """Replace parents, none of which is above its child, by the sets' numbers from 0."""
    count = 0
    for node in range(len(parents)):
        is_root = parents[node] == node
        parents[node] = count if is_root else parents[parents[node]]
        count += is_root
    return parents


@cpu_kernel
def walls_between(
    rows: np.ndarray, heights: np.ndarray, step: float, sets: np.ndarray, is_wanted: np.ndarray
) -> np.ndarray:
    """`[2, walls]`: points of wanted sets, with their neighbours in others over `step` away."""
    walls = []
    for point in range(len(rows)):
        for other in rows[point] if is_wanted[sets[point]] else rows[point][:0]:
            if abs(heights[other] - heights[point]) > step and sets[other] != sets[point]:
                walls.append(point)
                walls.append(np.int64(other))
    return np.array(walls).reshape(-1, 2).T


@cpu_kernel
def bilateral_weights(
    first: int, end: int, guide: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    """Fill `[N, k]` with -d² / 2, where d is each neighbour's distance in `[N, 8 n]` values."""
    like = zeros(guide, WIDTH)
    for point in range(first, end):
        for slot in range(rows.shape[1]):
            squares = zeros(guide, WIDTH)
            for column in range(0, guide.shape[1], WIDTH):
                other = load(like, guide, rows[point, slot] * guide.shape[1] + column)
                gaps = other - load(like, guide, point * guide.shape[1] + column)
                squares = squares + gaps * gaps
            out[point, slot] = np.float32(-0.5) * total(squares)


@cpu_kernel
def weighted_means(
    first: int, end: int, values: np.ndarray, rows: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """For `[N, 8 n]` values, and weights that need not sum to 1."""
    like, width, k = zeros(values, WIDTH), values.shape[1], rows.shape[1]
    for point in range(first, end):
        for column in range(0, width, WIDTH):
            sums = shares = zeros(values, WIDTH)
            for slot in range(k):
                weight = broadcast(like, weights, point * k + slot)
                sums = sums + weight * load(like, values, rows[point, slot] * width + column)
                shares = shares + weight
            store(sums / shares, out, point * width + column)
