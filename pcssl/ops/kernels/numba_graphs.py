"""Walks over a table of each point's neighbours."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel

from .simd import broadcast, load, maximum, minimum, multiply_add, store, total, zeros

WIDTH = 8  # of a vector
EDGES_OF_POINT, BEND_LEVELS = 7, 200
_MEDIANS = 32  # that are found at once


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
    """For `[N, 8 n]` values. Two sums run side by side, since each step waits for its last."""
    like, width, k = zeros(values, WIDTH), values.shape[1], rows.shape[1]
    for column in range(0, width, WIDTH):
        for point in range(first, end):
            sums = others = zeros(values, WIDTH)
            for slot in range(k):
                row = rows[np.uint64(point), np.uint64(slot)]
                weight = broadcast(like, weights, point * k + slot)
                sums, others = (
                    others,
                    multiply_add(weight, load(like, values, row * width + column), sums),
                )
            store(sums + others, out, point * width + column)


@cpu_kernel
def _distance(points: np.ndarray, a: int, b: int) -> float:
    dx, dy, dz = (
        points[a, 0] - points[b, 0],
        points[a, 1] - points[b, 1],
        points[a, 2] - points[b, 2],
    )
    return np.sqrt(dx * dx + dy * dy + dz * dz)


@cpu_kernel
def mean_distances(
    first: int, end: int, points: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    for point in range(first, end):
        sums = 0.0
        for slot in range(rows.shape[1]):
            sums += _distance(points, np.uint64(point), np.uint64(rows[point, slot]))
        out[point] = sums / rows.shape[1]


@cpu_kernel
def medians(first: int, end: int, values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Of the values in each row's neighbours. Each lane keeps a sorted list of the lower half."""
    k, like = rows.shape[1], zeros(values, _MEDIANS)
    lanes, lower = np.empty((k, _MEDIANS)), np.empty((k // 2 + 1, _MEDIANS))
    for start in range(first, end, _MEDIANS):
        for lane in range(_MEDIANS):
            point = min(start + lane, end - 1)
            for slot in range(k):
                lanes[slot, lane] = values[np.uint64(rows[point, slot])]
        lower[:] = np.inf
        for slot in range(k):
            new = load(like, lanes, slot * _MEDIANS)
            for place in range(len(lower)):
                old = load(like, lower, place * _MEDIANS)
                store(minimum(old, new), lower, place * _MEDIANS)
                new = maximum(old, new)
        for lane in range(min(_MEDIANS, end - start)):
            out[start + lane] = (lower[(k - 1) // 2, lane] + lower[k // 2, lane]) / 2


@cpu_kernel
def relax(
    first: int,
    end: int,
    points: np.ndarray,
    rows: np.ndarray,
    slope: float,
    floor: float,
    values: np.ndarray,
    changed: np.ndarray,
    out: np.ndarray,
) -> None:
    """Lower each value to at most a neighbour's plus `slope` times their distance.

    Args:
        floor: No value is lower.
        changed, out: The values that the last round changed, and this one. Others are infinite.
    """
    for point in range(first, end):
        out[point], value, least = np.inf, values[point], np.inf
        if value <= floor:
            continue
        for slot in range(rows.shape[1]):
            other = changed[np.uint64(rows[point, slot])]
            least = other if other < least else least
        if least < value:
            for slot in range(rows.shape[1]):
                row = np.uint64(rows[point, slot])
                other = changed[row] + slope * _distance(points, np.uint64(point), row)
                value = other if other < value else value
            if value < values[point]:
                out[point] = values[point] = value


@cpu_kernel
def sort_edges(
    first: int, end: int, normals: np.ndarray, rows: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    """A counting sort of edges by 1 - |cos|, to within an eighth of it.

    Args:
        places: For each of the `BEND_LEVELS`, its next place in `out`.
        out: `[edges, 2]`: both ends. The second is inverted if their normals disagree. With no
            rows, the edges are only counted.
    """
    bend = np.empty(1, np.float32)
    bits = bend.view(np.int32)
    for a in range(first, end):
        for slot in range(1, min(EDGES_OF_POINT + 1, rows.shape[1])):
            b = np.uint64(rows[a, slot])
            cosine = normals[a, 0] * normals[b, 0] + normals[a, 1] * normals[b, 1]
            cosine += normals[a, 2] * normals[b, 2]
            bend[0] = 1 - abs(cosine)
            level = max(0, (bits[0] >> 20) - (128 * 8 - BEND_LEVELS))
            if len(out):
                out[places[level], 0], out[places[level], 1] = (
                    a,
                    rows[a, slot] ^ -np.int32(cosine < 0),
                )
            places[level] += 1


@cpu_kernel
def _signed_root(links: np.ndarray, node: int) -> tuple[int, int]:
    """A link is twice the parent, plus 1 if their signs differ."""
    flip = 0
    while links[node] >> 1 != node:
        link = np.int64(links[links[node] >> 1]) ^ np.int64(links[node] & 1)
        links[node], node, flip = link, link >> 1, flip ^ (link & 1)
    return node, flip


@cpu_kernel
def join_signed(edges: np.ndarray, links: np.ndarray) -> None:
    """Kruskal's algorithm on the result of `sort_edges`. A root is its tree's lowest member."""
    for edge in range(len(edges)):
        disagree = np.int64(edges[edge, 1] < 0)
        a, a_flip = _signed_root(links, np.int64(edges[edge, 0]))
        b, b_flip = _signed_root(links, edges[edge, 1] ^ -disagree)
        if a != b:
            links[max(a, b)] = 2 * min(a, b) + (a_flip ^ b_flip ^ disagree)


@cpu_kernel
def number_signed(links: np.ndarray) -> np.ndarray:
    """Turn links into twice the tree's number, plus 1 against its root. Returns the roots."""
    roots = []
    for node in range(len(links)):
        if links[node] >> 1 == node:
            links[node] = 2 * len(roots)
            roots.append(node)
        else:
            links[node] = links[links[node] >> 1] ^ (links[node] & 1)
    return np.array(roots)


@cpu_kernel
def sum_over_parts(
    points: np.ndarray, normals: np.ndarray, parts: np.ndarray, origins: np.ndarray, out: np.ndarray
) -> None:
    """Add to `[parts, 9]`: 1, |p|², n · p, p and n, where `parts` come from `number_signed`."""
    for point in range(len(points)):
        part, sign = parts[point] >> 1, 1 - 2 * (parts[point] & 1)
        out[part, 0] += 1
        for axis in range(3):
            offset, normal = points[point, axis] - origins[part, axis], sign * normals[point, axis]
            out[part, 1] += offset * offset
            out[part, 2] += normal * offset
            out[part, 3 + axis] += offset
            out[part, 6 + axis] += normal


@cpu_kernel
def within_hops(rows: np.ndarray, first: int, end: int, hops: int, seen: np.ndarray) -> np.ndarray:
    """The other rows that so many hops reach from a range of them. `seen` is and stays false."""
    found, done = list(range(first, end)), 0
    seen[first:end] = True
    for _ in range(hops):
        start, done = done, len(found)
        for place in range(start, done):
            for other in rows[found[place]]:
                if not seen[other]:
                    seen[other] = True
                    found.append(np.int64(other))
    reached = np.array(found)
    seen[reached] = False
    return reached[end - first :]
