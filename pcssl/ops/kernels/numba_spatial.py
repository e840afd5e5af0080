"""The Numba kernels that sort a cloud into blocks, and skip those by their boxes.

A box's distance is rounded step by step as a point's is, and so never exceeds that of a point in
it. The results are therefore those of an exhaustive search, ties included.
"""

import numpy as np
from numba import njit

from pcssl.runtime.jit import cpu_kernel

_inline = njit(inline="always")
_INT32_MAX = np.int32(np.iinfo(np.int32).max)
_INT64_MAX = np.iinfo(np.int64).max
_INDEX_MASK = 0xFFFFFFFF
_ZERO = np.float32(0)
_INFINITE = np.float32(np.inf).view(np.int32)
_NEGATIVE = ~_INFINITE
_BLOCK = 128
_FEW_CHOICES = 64  # for so few samples, sorting the cloud costs more than it saves
_LEAF = 32


@_inline
def _flip(bits: np.int32) -> np.int32:
    """Map a float's bits to an integer that sorts like the float. It is its own inverse."""
    return np.int32(bits ^ (bits >> 31 & _INT32_MAX))


@cpu_kernel
def _span(values: np.ndarray, limit: np.int32) -> tuple[np.float32, np.float32]:
    """The least and the largest of the floats whose bits, without the sign, are below `limit`."""
    low, high = _INFINITE, _NEGATIVE
    for i in range(len(values)):
        bits = np.float32(values[i]).view(np.int32)
        counts, value = np.int32(bits & _INT32_MAX) < limit, _flip(bits)
        low = min(low, value if counts else _INFINITE)
        high = max(high, value if counts else _NEGATIVE)
    return _flip(low).view(np.float32), _flip(high).view(np.float32)


@cpu_kernel
def morton_order(points: np.ndarray) -> np.ndarray:
    """The rows along a Morton curve, by a radix sort."""
    size, axes = len(points), np.empty((3, len(points)), np.float32)
    for i in range(size):
        axes[0, i], axes[1, i], axes[2, i] = points[i, 0], points[i, 1], points[i, 2]
    lows, extent = np.empty(3, np.float32), np.float32(1e-30)
    for axis in range(3):
        lows[axis], high = _span(axes[axis], _INFINITE)
        extent = max(extent, high - lows[axis])
    # Each pass takes so many bits of each axis. A scan's density varies, so it needs more.
    bits, passes = 3 if size <= 1 << 11 else 4, 1 if size <= 1 << 14 else 3
    last = np.float32((1 << bits * passes) - 1)
    scale, digits = np.float32((last + 1) / extent), np.empty(size, np.uint16)
    order, spare = np.empty(size, np.uint32), np.empty(size, np.uint32)
    for i in range(size):
        order[i] = i
    for done in range(passes):
        digits[:], shift = 0, np.int32(bits * done & 15)
        for axis in range(3):
            low, lane = lows[axis], np.int32(axis & 3)
            for i in range(size):
                place = np.float32((axes[axis, i] - low) * scale)
                cell = np.int32(np.int32(min(place, last) if place > 0 else _ZERO) >> shift)
                spread = np.int32(cell & 1 | (cell & 2) << 2 | (cell & 4) << 4 | (cell & 8) << 6)
                digits[i] = np.int32(digits[i] | np.int32(spread << lane))
        starts, total = np.zeros(1 << 3 * bits, np.uint32), np.uint32(0)
        for i in range(size):
            starts[digits[i]] += np.uint32(1)
        for digit in range(len(starts)):
            starts[digit], total = total, np.uint32(total + starts[digit])
        for i in range(size):
            row = order[i]
            row_digit = digits[row]
            slot = starts[row_digit]
            starts[row_digit], spare[slot] = slot + np.uint32(1), row
        order, spare = spare, order
    return order


@cpu_kernel
def _tree_order(points: np.ndarray, span: int) -> np.ndarray:
    """The rows as a k-d tree's leaves: each run of `span` is halved along its widest axis."""
    keys, bits = np.arange(len(points)), points.view(np.int32)
    while span > _LEAF:
        for first in range(0, len(points) - span // 2, span):
            node_keys = keys[first : first + span]
            probes = points[node_keys[:: max(1, len(node_keys) // 64)] & _INDEX_MASK]
            spans = [_span(probes[:, axis], _INFINITE) for axis in range(3)]
            widest = np.argmax(np.array([high - low for low, high in spans]))
            for i in range(len(node_keys)):
                row = node_keys[i] & _INDEX_MASK
                node_keys[i] = np.int64(_flip(bits[row, widest])) << 32 | row
            _select(node_keys, span // 2)
        span //= 2
    return (keys & _INDEX_MASK).astype(np.uint32)


@cpu_kernel
def _select(keys: np.ndarray, count: int) -> None:
    """Move the `count` least of distinct keys to the front."""
    low, high, state = np.uint64(0), np.uint64(len(keys)), np.uint64(count)
    one = np.uint64(1)
    while high - low > one:
        state = state * np.uint64(6364136223846793005) + one  # a pivot that no order defeats
        at = low + (state >> np.uint64(33)) % (high - low)
        pivot, keys[at], border = keys[at], keys[high - one], low
        for i in range(low, high - one):
            key = keys[i]
            keys[i], keys[border] = keys[border], key
            border += np.uint64(key < pivot)
        keys[high - one], keys[border] = keys[border], pivot
        low, high = (border + one, high) if border < count else (low, border)


@cpu_kernel
def _in_blocks(points: np.ndarray, order: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Coordinates `[blocks, 3, length]` and their rows. The last block repeats its last point."""
    count = -(-len(points) // length)
    blocks, rows = np.empty((count, 3, length), np.float32), np.empty((count, length), np.int32)
    for block in range(count):
        for i in range(length):
            rows[block, i] = row = order[np.uint64(min(block * length + i, len(order) - 1))]
            blocks[block, 0, i], blocks[block, 1, i] = points[row, 0], points[row, 1]
            blocks[block, 2, i] = points[row, 2]
    return blocks, rows


@cpu_kernel
def _boxes(blocks: np.ndarray) -> np.ndarray:
    """`[6, blocks]`: the low corners, then the high ones."""
    boxes = np.empty((6, len(blocks)), np.float32)
    for block in range(len(blocks)):
        for axis in range(3):
            boxes[axis, block], boxes[3 + axis, block] = _span(
                blocks[block, axis], np.int32(_INFINITE + 1)
            )
    return boxes


@_inline
def _bits(dx: np.float32, dy: np.float32, dz: np.float32) -> np.int32:
    """The squared length, as an integer of the same order. NaN comes last."""
    return np.int32(np.float32(dx * dx + dy * dy + dz * dz).view(np.int32) & _INT32_MAX)


@_inline
def _gap(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    below, above = low - value, value - high
    outside = below if below > above else above
    return outside if outside > 0 else _ZERO


@cpu_kernel
def farthest_points(
    first: int,
    end: int,
    points: np.ndarray,
    offsets: np.ndarray,
    start: np.ndarray,
    out: np.ndarray,
) -> None:
    for cloud in range(first, end):
        coords = points[offsets[cloud] : offsets[cloud + 1]]
        few = out.shape[1] <= _FEW_CHOICES
        order = np.arange(len(coords)).astype(np.uint32) if few else morton_order(coords)
        blocks, rows = _in_blocks(coords, order, _BLOCK)
        count, chosen, boxes = len(blocks), start[cloud], _boxes(blocks[:0] if few else blocks)
        to_chosen = np.full((count, _BLOCK), _INT32_MAX, np.int32)
        largest, marks = np.full(count, _INT32_MAX, np.int32), np.empty(count, np.bool_)
        listed = np.arange(count + 1).astype(np.uint32)
        for slot in range(out.shape[1]):
            out[cloud, slot] = chosen
            x, y, z = coords[chosen, 0], coords[chosen, 1], coords[chosen, 2]
            for block in range(boxes.shape[1]):
                dx = _gap(x, boxes[0, block], boxes[3, block])
                dy = _gap(y, boxes[1, block], boxes[4, block])
                dz = _gap(z, boxes[2, block], boxes[5, block])
                marks[block] = _bits(dx, dy, dz) < largest[block]
            for place in range(count if few else _list_marked(marks, listed)):
                block, top = listed[place], np.int32(0)
                for i in range(_BLOCK):
                    dx, dy = x - blocks[block, 0, i], y - blocks[block, 1, i]
                    nearest = min(to_chosen[block, i], _bits(dx, dy, z - blocks[block, 2, i]))
                    to_chosen[block, i], top = nearest, max(top, nearest)
                largest[block] = top
            top = np.int32(0)
            for block in range(count):
                top = max(top, largest[block])
            low, high = _INT32_MAX, np.int32(0)
            for block in range(count):
                low = min(low, np.int32(block) if largest[block] == top else _INT32_MAX)
                high = max(high, np.int32(block) if largest[block] == top else np.int32(0))
            next_row = _INT32_MAX
            for block in range(np.uint32(low), np.uint32(high + 1)):
                if largest[block] == top:
                    for i in range(_BLOCK):
                        row = rows[block, i]
                        next_row = min(next_row, row if to_chosen[block, i] == top else _INT32_MAX)
            chosen = next_row


@_inline
def _list_marked(marks: np.ndarray, listed: np.ndarray) -> np.int64:
    """List the marked indices without branches, which would be mispredicted."""
    count = np.uint64(0)
    for i in range(len(marks)):
        listed[count] = i
        count += np.uint64(marks[i])
    return np.int64(count)


@cpu_kernel
def build_tree(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A k-d tree: the leaves' points and indices, and each node's box and lowest index.

    The children of node n are 2n and 2n + 1.
    """
    width = 1
    while width * _LEAF < len(points):
        width *= 2
    leaves, rows = _in_blocks(points, _tree_order(points, width * _LEAF), _LEAF)
    corners = _boxes(leaves)
    boxes, least = np.empty((2 * width, 6), np.float32), np.full(2 * width, _INT32_MAX, np.int32)
    boxes[:, :3], boxes[:, 3:] = np.inf, -np.inf
    for leaf in range(len(leaves)):
        boxes[width + leaf], least[width + leaf] = corners[:, leaf], rows[leaf].min()
    for node in range(width - 1, 0, -1):
        least[node] = min(least[2 * node], least[2 * node + 1])
        for axis in range(3):
            boxes[node, axis] = min(boxes[2 * node, axis], boxes[2 * node + 1, axis])
            boxes[node, axis + 3] = max(boxes[2 * node, axis + 3], boxes[2 * node + 1, axis + 3])
    return leaves, rows, boxes, least


@_inline
def _least_key(
    boxes: np.ndarray, least: np.ndarray, node: int, x: np.float32, y: np.float32, z: np.float32
) -> np.int64 | int:
    """A lower bound on the node's keys. A key is `distance bits << 32 | index`."""
    dx, dy = _gap(x, boxes[node, 0], boxes[node, 3]), _gap(y, boxes[node, 1], boxes[node, 4])
    bits = _bits(dx, dy, _gap(z, boxes[node, 2], boxes[node, 5]))
    return _INT64_MAX if least[node] == _INT32_MAX else np.int64(bits) << 32 | least[node]


@cpu_kernel
def nearest_in_tree(
    first: int,
    end: int,
    query: np.ndarray,
    order: np.ndarray,
    size: int,
    leaves: np.ndarray,
    rows: np.ndarray,
    boxes: np.ndarray,
    least: np.ndarray,
    out: np.ndarray,
) -> None:
    """For the queries `order[first:end]`, in one cloud of `size` points."""
    k, width = min(out.shape[1], size), len(boxes) // 2
    best, bits = np.empty(k, np.int64), np.empty(_LEAF, np.int32)
    nodes, keys = np.empty(64, np.int64), np.empty(64, np.int64)
    near = np.empty(_LEAF + 1, np.int64)
    for place in range(first, end):
        row = order[place]
        x, y, z = query[row, 0], query[row, 1], query[row, 2]
        best[:], nodes[0], keys[0], waiting, filled = _INT64_MAX, 1, 0, 1, 0
        while waiting:
            waiting -= 1
            node, key, worst = nodes[waiting], keys[waiting], best[k - 1]
            while node < width and key < worst:
                left = _least_key(boxes, least, 2 * node, x, y, z)
                right = _least_key(boxes, least, 2 * node + 1, x, y, z)
                node, key = 2 * node + (right < left), min(left, right)
                nodes[waiting], keys[waiting] = node ^ 1, max(left, right)
                waiting += max(left, right) < worst
            if key >= worst:
                continue
            leaf, count = node - width, 0
            for i in range(_LEAF):
                bits[i] = _bits(
                    x - leaves[leaf, 0, i], y - leaves[leaf, 1, i], z - leaves[leaf, 2, i]
                )
            for i in range(min(_LEAF, size - leaf * _LEAF)):
                near[count] = key = np.int64(bits[i]) << 32 | rows[leaf, i]
                count += key < worst
            for i in range(count):
                key = near[i]
                if key < best[k - 1]:
                    filled = min(filled + 1, k)
                    slot = filled - 1
                    while slot and best[slot - 1] > key:
                        best[slot] = best[slot - 1]
                        slot -= 1
                    best[slot] = key
        for slot in range(out.shape[1]):
            out[row, slot] = best[min(slot, k - 1)] & _INDEX_MASK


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
        coords = points[offsets[cloud] : offsets[cloud + 1]]
        order = morton_order(query[span])
        leaves, rows, boxes, least = build_tree(coords)
        nearest_in_tree(
            0, len(order), query[span], order, len(coords), leaves, rows, boxes, least, out[span]
        )
