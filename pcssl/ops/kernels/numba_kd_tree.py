"""Exact nearest neighbours in a k-d tree, for float32 or float64 points.

Nearby queries descend together, one in each lane of a vector. A box's distance is rounded step by
step as a point's is, and so never exceeds that of a point in it. The results are therefore those of
an exhaustive search, with ties going to the lower index.
"""

from typing import Any

import numpy as np

from pcssl.runtime.jit import cpu_kernel

from .numba_spatial import flip_bits
from .simd import (
    aligned_zeros,
    broadcast,
    load,
    mask_at_most,
    maximum,
    minimum,
    sort_keys,
    store,
    zeros,
)

LEAF = 16  # the points of a leaf, and the queries that descend together
_NO_ROW = np.int32(np.iinfo(np.int32).max)
_ROW_MASK = 0x7FFFFFFF
_PROBES = 32  # the points by which a node's widest axis and a first pivot are judged

Tree = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@cpu_kernel
def load_axes(points: np.ndarray, first: int, end: int, axes: np.ndarray) -> None:
    """Fill `[3, N]` float32 with some of the points, as offsets from one of them."""
    for axis in range(3 if len(points) else 0):
        origin = points[len(points) // 2, axis]
        origin = origin if np.isfinite(origin) else 0
        for row in range(first, end):
            axes[axis, row] = points[row, axis] - origin


@cpu_kernel
def sort_into_leaves(keys: np.ndarray, axes: np.ndarray) -> None:
    """Order the rows in `keys`, which keep them in their low bits, by halving widest axes."""
    size, span = len(keys), LEAF
    while span < size:
        span *= 2
    bits, nodes = axes.view(np.int32), [(0, span)]
    while nodes:  # depth first, so that small nodes stay in the cache
        first, span = nodes.pop()
        if span == LEAF:
            continue
        nodes.append((first, span // 2))
        if first + span // 2 < size:
            nodes.append((first + span // 2, span // 2))
            node_keys = keys[first : first + span]
            along = bits[_widest_axis(axes, node_keys)]
            for i in range(len(node_keys)):
                row = np.uint64(node_keys[i] & _ROW_MASK)
                node_keys[i] = np.int64(flip_bits(along[row])) << 32 | np.int64(row)
            _select(node_keys, span // 2)


@cpu_kernel
def _tree_order(points: np.ndarray) -> np.ndarray:
    keys, axes = np.arange(len(points)), np.empty((3, len(points)), np.float32)
    load_axes(points, 0, len(points), axes)
    sort_into_leaves(keys, axes)
    return keys.astype(np.uint32)


@cpu_kernel
def _widest_axis(axes: np.ndarray, keys: np.ndarray) -> int:
    widest, most = 0, np.float32(0)
    for axis in range(3):
        low, high = np.float32(np.inf), np.float32(-np.inf)
        for i in range(0, len(keys), max(2, len(keys) // _PROBES)):
            value = axes[axis, np.uint64(keys[i] & _ROW_MASK)]
            low, high = value if value < low else low, value if value > high else high
        widest, most = (axis, high - low) if high - low > most else (widest, most)
    return widest


@cpu_kernel
def _select(keys: np.ndarray, count: int) -> None:
    """Move the `count` least of distinct keys to the front."""
    low, high, state = np.uint64(0), np.uint64(len(keys)), np.uint64(count)
    one, half = np.uint64(1), np.uint64(32)
    while low < count < high:
        state = state * np.uint64(6364136223846793005) + one  # a pivot that no order defeats
        at = low + ((state >> half) * (high - low) >> half)
        pivot, keys[at], border = keys[at], keys[high - one], low
        for i in range(low, high - one):
            key = keys[i]
            keys[i], keys[border] = keys[border], key
            border += np.uint64(key < pivot)
        keys[high - one], keys[border] = keys[border], pivot
        low, high = (border + one, high) if border < count else (low, border)


@cpu_kernel
def build_tree(points: np.ndarray, order: np.ndarray) -> Tree:
    """For points in that `order`: those, their rows, and each node's box and lowest row.

    The children of node n are 2n and 2n + 1.
    """
    width = 1
    while width * LEAF < len(points):
        width *= 2
    rows = order.view(np.int32)
    boxes, least = np.empty((2 * width, 6), points.dtype), np.full(2 * width, _NO_ROW, np.int32)
    boxes[:, :3], boxes[:, 3:] = np.inf, -np.inf
    for place in range(len(points)):
        node = width + place // LEAF
        least[node] = min(least[node], rows[place])
        for axis in range(3):
            value = points[place, axis]
            low, high = boxes[node, axis], boxes[node, axis + 3]
            boxes[node, axis] = value if value < low else low
            boxes[node, axis + 3] = value if value > high else high
    for node in range(width - 1, 0, -1):
        least[node] = min(least[2 * node], least[2 * node + 1])
        for axis in range(3):
            boxes[node, axis] = min(boxes[2 * node, axis], boxes[2 * node + 1, axis])
            boxes[node, axis + 3] = max(boxes[2 * node, axis + 3], boxes[2 * node + 1, axis + 3])
    return points, rows, boxes, least


@cpu_kernel
def _gaps(values: Any, boxes: np.ndarray, offset: int) -> Any:
    below = broadcast(values, boxes, offset) - values
    above = values - broadcast(values, boxes, offset + 3)
    return maximum(maximum(below, above), zeros(boxes, LEAF))


@cpu_kernel
def nearest_in_tree(
    first: int,
    end: int,
    query: np.ndarray,
    order: np.ndarray,
    points: np.ndarray,
    rows: np.ndarray,
    boxes: np.ndarray,
    least: np.ndarray,
    out: np.ndarray,
) -> None:
    """For the groups `first` to `end` of `LEAF` queries in `order`, in a tree from `build_tree`."""
    k, width, like = min(out.shape[1], len(points)), len(boxes) // 2, zeros(points, LEAF)
    best, lanes = (
        aligned_zeros(k * LEAF, np.float64).reshape(k, LEAF),
        np.empty((3, LEAF), points.dtype),
    )
    best_bits, nodes = best.view(np.int64), np.empty(64, np.int64)
    for group in range(first, end):
        for lane in range(LEAF):
            row = order[min(group * LEAF + lane, len(order) - 1)]
            for axis in range(3):
                lanes[axis, lane] = query[row, axis]
        x, y, z = load(like, lanes, 0), load(like, lanes, LEAF), load(like, lanes, 2 * LEAF)
        best[:], nodes[0], waiting = np.inf, 1, 1
        worst = load(like, best, 0)
        while waiting:
            waiting -= 1
            node = nodes[waiting]
            dx, dy = _gaps(x, boxes, 6 * node), _gaps(y, boxes, 6 * node + 1)
            dz = _gaps(z, boxes, 6 * node + 2)
            bounds = sort_keys(dx * dx + dy * dy + dz * dz, broadcast(like, least, node))
            if least[node] == _NO_ROW or not mask_at_most(bounds, worst):
                continue
            if node < width:
                to_left = to_right = 0.0
                for axis in range(3):
                    middle = lanes[axis, LEAF // 2]
                    to_left += _outside(middle, boxes[2 * node, axis], boxes[2 * node, axis + 3])
                    low, high = boxes[2 * node + 1, axis], boxes[2 * node + 1, axis + 3]
                    to_right += _outside(middle, low, high)
                nearer = 2 * node + (to_right < to_left)
                nodes[waiting], nodes[waiting + 1] = nearer ^ 1, nearer
                waiting += 2
                continue
            for place in range((node - width) * LEAF, min((node - width + 1) * LEAF, len(points))):
                dx = x - broadcast(like, points, 3 * place)
                dy = y - broadcast(like, points, 3 * place + 1)
                dz = z - broadcast(like, points, 3 * place + 2)
                keys = sort_keys(dx * dx + dy * dy + dz * dz, broadcast(like, rows, place))
                if mask_at_most(keys, worst):
                    # Insert into each lane's sorted list, from its end.
                    later = worst
                    for slot in range(k - 1, 0, -1):
                        earlier = load(like, best, (slot - 1) * LEAF)
                        store(maximum(minimum(keys, later), earlier), best, slot * LEAF)
                        later = earlier
                    store(minimum(keys, later), best, 0)
                    worst = load(like, best, (k - 1) * LEAF)
        for lane in range(min(LEAF, len(order) - group * LEAF)):
            row = order[group * LEAF + lane]
            for slot in range(out.shape[1]):
                out[row, slot] = best_bits[min(slot, k - 1), lane] & _ROW_MASK


@cpu_kernel
def _outside(value: float, low: float, high: float) -> float:
    gap = low - value if low - value > value - high else value - high
    return gap * gap if gap > 0 else 0.0


@cpu_kernel
def nearest_in_clouds(
    first: int,
    end: int,
    query: np.ndarray,
    query_offsets: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    for cloud in range(first, end):
        span = slice(query_offsets[cloud], query_offsets[cloud + 1])
        queries, coords = query[span], points[offsets[cloud] : offsets[cloud + 1]]
        order = _tree_order(coords)
        ordered, rows, boxes, least = build_tree(coords[order], order)
        if not np.array_equal(queries, coords):
            order = _tree_order(queries)
        groups = -(-len(queries) // LEAF)
        nearest_in_tree(0, groups, queries, order, ordered, rows, boxes, least, out[span])
