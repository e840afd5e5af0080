"""Farthest point sampling, which sorts a cloud into blocks and skips those by their boxes.

A box's distance is rounded step by step as a point's is, and so never exceeds that of a point in
it. The results are therefore those of an exhaustive search, ties included.
"""

import numpy as np
from numba import njit

from pcssl.runtime.jit import cpu_kernel

_inline = njit(inline="always")
_INT32_MAX = np.int32(np.iinfo(np.int32).max)
_ZERO = np.float32(0)
_INFINITE = np.float32(np.inf).view(np.int32)
_NEGATIVE = ~_INFINITE
_BLOCK = 128
_FEW_CHOICES = 64  # for so few samples, sorting the cloud costs more than it saves


@_inline
def flip_bits(bits: np.int32) -> np.int32:
    """Map a float's bits to an integer that sorts like the float. It is its own inverse."""
    return np.int32(bits ^ (bits >> 31 & _INT32_MAX))


@cpu_kernel
def _span(values: np.ndarray, limit: np.int32) -> tuple[np.float32, np.float32]:
    """The least and the largest of the floats whose bits, without the sign, are below `limit`."""
    low, high = _INFINITE, _NEGATIVE
    for i in range(len(values)):
        bits = np.float32(values[i]).view(np.int32)
        counts, value = np.int32(bits & _INT32_MAX) < limit, flip_bits(bits)
        low = min(low, value if counts else _INFINITE)
        high = max(high, value if counts else _NEGATIVE)
    return flip_bits(low).view(np.float32), flip_bits(high).view(np.float32)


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
