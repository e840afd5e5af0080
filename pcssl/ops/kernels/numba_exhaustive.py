"""The exhaustive Numba kernels. Each handles clouds `first` to `end` of a packed batch.

Distances are compared through their bits: non-negative floats order as their int32 patterns do,
and integer reductions vectorise without fast-math, so results equal PyTorch's exactly.
"""

import numpy as np
from numba import njit

from pcssl.runtime.jit import cpu_kernel

_inline = njit(inline="always")
_INT32_MAX = np.int32(np.iinfo(np.int32).max)


@_inline
def _as_rows(points: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(points.T)


@_inline
def _measure(rows: np.ndarray, origin: np.ndarray, out: np.ndarray) -> None:
    xs, ys, zs = rows[0], rows[1], rows[2]
    x, y, z = origin[0], origin[1], origin[2]
    for i in range(len(out)):
        dx, dy, dz = x - xs[i], y - ys[i], z - zs[i]
        out[i] = dx * dx + dy * dy + dz * dz


@_inline
def _first_equal(bits: np.ndarray, value: np.int32) -> np.int32:
    first_index = _INT32_MAX
    for i in range(len(bits)):
        first_index = min(first_index, np.int32(i) if bits[i] == value else _INT32_MAX)
    return first_index


@_inline
def _kth_bound(bits: np.ndarray, minima: np.ndarray, k: int) -> np.int32:
    """A value that at least k entries do not exceed: the k-th least minimum of strided groups."""
    groups = len(minima)
    if len(bits) < 2 * groups:
        return _INT32_MAX
    minima[:] = _INT32_MAX
    for base in range(0, len(bits) - groups + 1, groups):
        block = bits[base : base + groups]
        for i in range(groups):
            minima[i] = min(minima[i], block[i])
    bound = _INT32_MAX
    for i in range(groups):
        value = minima[i]
        within = np.int32(0)
        for j in range(groups):
            within = np.int32(within + (minima[j] <= value))
        bound = min(bound, value if within >= k else _INT32_MAX)
    return bound


@_inline
def _least_first(keys: np.ndarray, out: np.ndarray) -> None:
    """Write the indices held by the smallest keys, in order. Spare slots repeat the last."""
    if len(keys) > 256:
        keys.sort()
        for i in range(min(len(keys), len(out))):
            out[i] = keys[i] & 0xFFFFFFFF
    else:
        for i in range(len(keys)):
            key = keys[i]
            rank = 0
            for j in range(len(keys)):
                rank += keys[j] < key
            if rank < len(out):
                out[rank] = key & 0xFFFFFFFF
    for i in range(len(keys), len(out)):
        out[i] = out[i - 1]


@_inline
def _least(bits: np.ndarray, minima: np.ndarray, keys: np.ndarray, out: np.ndarray) -> None:
    """Write the indices of the least entries. `minima` and `keys` are scratch space."""
    bound = _kth_bound(bits, minima, len(out))
    kept = np.uint64(0)
    for i in range(len(bits)):
        keys[kept] = i
        kept += np.uint64(bits[i] <= bound)
    candidates = keys[:kept]
    for i in range(len(candidates)):  # distance above index, so ties go to the lower index
        candidates[i] |= np.int64(bits[candidates[i]]) << 32
    _least_first(candidates, out)


@cpu_kernel
def nearest_neighbors(
    first: int,
    end: int,
    query: np.ndarray,
    query_offsets: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    k = out.shape[1]
    minima = np.empty(max(2 * k, 32), np.int32)
    for cloud in range(first, end):
        rows = _as_rows(points[offsets[cloud] : offsets[cloud + 1]])
        distances = np.empty(rows.shape[1], np.float32)
        bits = distances.view(np.int32)
        keys = np.empty(len(bits), np.int64)
        for row in range(query_offsets[cloud], query_offsets[cloud + 1]):
            _measure(rows, query[row], distances)
            if k == 1:
                least = _INT32_MAX
                for i in range(len(bits)):
                    least = min(least, bits[i])
                out[row, 0] = _first_equal(bits, least)
                continue
            _least(bits, minima, keys, out[row])


@cpu_kernel
def measure_neighbors(
    first: int,
    end: int,
    query: np.ndarray,
    points: np.ndarray,
    indices: np.ndarray,
    out: np.ndarray,
) -> None:
    """For queries `first` to `end` of each dense cloud."""
    for cloud in range(len(query)):
        for row in range(first, end):
            x, y, z = query[cloud, row, 0], query[cloud, row, 1], query[cloud, row, 2]
            for slot in range(out.shape[2]):
                index = np.uint64(indices[cloud, row, slot])
                dx, dy = points[cloud, index, 0] - x, points[cloud, index, 1] - y
                dz = points[cloud, index, 2] - z
                out[cloud, row, slot] = dx * dx + dy * dy + dz * dz


@cpu_kernel
def largest_in_rows(first: int, end: int, values: np.ndarray, out: np.ndarray) -> None:
    """For rows `first` to `end` of a matrix, the columns of their largest values, in order."""
    minima = np.empty(max(2 * out.shape[1], 32), np.int32)
    signed = values.view(np.int32)
    bits, keys = np.empty(values.shape[1], np.int32), np.empty(values.shape[1], np.int64)
    for row in range(first, end):
        for i in range(len(bits)):
            bits[i] = ~(signed[row, i] ^ (signed[row, i] >> 31 & _INT32_MAX))
        _least(bits, minima, keys, out[row])


@cpu_kernel
def points_in_balls(
    first: int,
    end: int,
    query: np.ndarray,
    query_offsets: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    squared_radius: float,
    out: np.ndarray,
) -> None:
    k, limit = out.shape[1], np.float32(squared_radius)
    for cloud in range(first, end):
        rows = _as_rows(points[offsets[cloud] : offsets[cloud + 1]])
        distances = np.empty(rows.shape[1], np.float32)
        for row in range(query_offsets[cloud], query_offsets[cloud + 1]):
            _measure(rows, query[row], distances)
            num_hits = 0
            for i in range(len(distances)):
                out[row, num_hits] = i
                num_hits += distances[i] < limit
                if num_hits == k:
                    break
            out[row, num_hits:] = out[row, 0] if num_hits else 0


@cpu_kernel
def draw_splats(
    first: int,
    end: int,
    splats: np.ndarray,
    offsets: np.ndarray,
    winner: np.ndarray,
    depth: np.ndarray,
) -> None:
    size = winner.shape[1]
    centers = np.arange(size).astype(np.float32) + np.float32(0.5)
    for cloud in range(first, end):
        for index in range(offsets[cloud + 1] - offsets[cloud]):
            x, y, z, radius, bulge = splats[offsets[cloud] + index]
            if not radius > 0:
                continue
            left, right = int(max(x - radius - 1, 0)), int(min(x + radius + 1, size))
            for row in range(int(max(y - radius - 1, 0)), int(min(y + radius + 1, size))):
                dy = centers[row] - y
                for column in range(left, right):
                    dx = centers[column] - x
                    spread = dx * dx + dy * dy
                    surface = z + spread * bulge
                    if (spread <= radius * radius) & (surface < depth[cloud, row, column]):
                        depth[cloud, row, column] = surface
                        winner[cloud, row, column] = index
