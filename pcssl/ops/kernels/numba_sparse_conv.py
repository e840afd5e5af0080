"""Sparse convolution on the CPU. Rows are gathered, multiplied and summed within registers.

Every sum has a fixed order, whatever the number of threads. Widths are multiples of `LANES`.
"""

from typing import Any

import numpy as np

from pcssl.runtime.jit import cpu_kernel

from .simd import LANES, REGISTERS, broadcast, load, maximum, multiply_add, store, zeros

TARGETS_AT_ONCE = 384  # whose sums stay in the cache while all taps pass
_ROWS = 6  # of a product, in registers at once
_TWO, _FOUR = 2 * LANES, 4 * LANES  # the columns of such a row, in two registers or in four
_HAS_ROOM_FOR_FOUR = 5 * _ROWS <= REGISTERS


@cpu_kernel
def _add_products(
    like: Any,
    left: np.ndarray,
    left_rows: np.ndarray,
    left_steps: np.ndarray,
    right: np.ndarray,
    right_steps: np.ndarray,
    out: np.ndarray,
    out_rows: np.ndarray,
    column: int,
) -> None:
    """`add_products` for as many columns as `like` has."""
    last = len(out_rows) - 1
    for row in range(0, last + 1, _ROWS):
        # Past the end, the last row repeats. Each of its copies then stores the same sum.
        r1, r2, r3 = min(row + 1, last), min(row + 2, last), min(row + 3, last)
        r4, r5 = min(row + 4, last), min(row + 5, last)
        a0, a1, a2 = left_rows[row], left_rows[r1], left_rows[r2]
        a3, a4, a5 = left_rows[r3], left_rows[r4], left_rows[r5]
        o0, o1, o2 = out_rows[row] + column, out_rows[r1] + column, out_rows[r2] + column
        o3, o4, o5 = out_rows[r3] + column, out_rows[r4] + column, out_rows[r5] + column
        s0, s1, s2 = load(like, out, o0), load(like, out, o1), load(like, out, o2)
        s3, s4, s5 = load(like, out, o3), load(like, out, o4), load(like, out, o5)
        for step in range(len(left_steps)):
            at, factors = left_steps[step], load(like, right, right_steps[step] + column)
            s0 = multiply_add(broadcast(like, left, a0 + at), factors, s0)
            s1 = multiply_add(broadcast(like, left, a1 + at), factors, s1)
            s2 = multiply_add(broadcast(like, left, a2 + at), factors, s2)
            s3 = multiply_add(broadcast(like, left, a3 + at), factors, s3)
            s4 = multiply_add(broadcast(like, left, a4 + at), factors, s4)
            s5 = multiply_add(broadcast(like, left, a5 + at), factors, s5)
        store(s0, out, o0)
        store(s1, out, o1)
        store(s2, out, o2)
        store(s3, out, o3)
        store(s4, out, o4)
        store(s5, out, o5)


@cpu_kernel
def add_products(
    left: np.ndarray,
    left_rows: np.ndarray,
    left_steps: np.ndarray,
    right: np.ndarray,
    right_steps: np.ndarray,
    out: np.ndarray,
    out_rows: np.ndarray,
) -> None:
    """A matrix product of scattered rows. The other arrays hold offsets into the three matrices.

    out[out_rows[r] + c] += Σ left[left_rows[r] + left_steps[s]] * right[right_steps[s] + c].
    """
    operands, column = (left, left_rows, left_steps, right, right_steps, out, out_rows), 0
    while column < out.shape[1]:
        if _HAS_ROOM_FOR_FOUR and column + _FOUR <= out.shape[1]:
            _add_products(zeros(out, _FOUR), *operands, column)
            column += _FOUR
        elif column + _TWO <= out.shape[1]:
            _add_products(zeros(out, _TWO), *operands, column)
            column += _TWO
        else:
            _add_products(zeros(out, LANES), *operands, column)
            column += LANES


@cpu_kernel
def _list_pairs(
    table: np.ndarray, block: int, tap: int, widths: tuple[int, int], pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of the sources and of the targets that one tap joins in a block of targets."""
    count = np.uint64(0)
    for row in range(block * TARGETS_AT_ONCE, min((block + 1) * TARGETS_AT_ONCE, len(table))):
        source = table[np.uint64(row), np.uint64(tap)]
        pairs[0, count], pairs[1, count] = source * widths[0], row * widths[1]
        count += np.uint64(source >= 0)
    return pairs[0][:count], pairs[1][:count]


@cpu_kernel
def convolve(
    first: int,
    end: int,
    features: np.ndarray,
    matrices: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    """For the blocks of targets `first` to `end`, by `[taps, in, out]` matrices."""
    pairs, widths = np.empty((2, TARGETS_AT_ONCE), np.int64), (features.shape[1], out.shape[1])
    inputs = np.arange(widths[0])
    matrix_rows = inputs * widths[1]
    for block in range(first, end):
        out[block * TARGETS_AT_ONCE : (block + 1) * TARGETS_AT_ONCE] = 0
        for tap in range(len(matrices)):
            sources, targets = _list_pairs(table, block, tap, widths, pairs)
            add_products(features, sources, inputs, matrices[tap], matrix_rows, out, targets)


@cpu_kernel
def weight_gradient(
    first: int,
    end: int,
    features: np.ndarray,
    gradient: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    """For the taps `first` to `end` of `[taps, in, out]` matrices."""
    pairs, widths = np.empty((2, TARGETS_AT_ONCE), np.int64), (features.shape[1], out.shape[2])
    inputs = np.arange(widths[0])
    matrix_rows = inputs * widths[1]
    out[first:end] = 0
    for block in range(-(-len(table) // TARGETS_AT_ONCE)):
        for tap in range(first, end):
            sources, targets = _list_pairs(table, block, tap, widths, pairs)
            if len(sources):
                add_products(features, inputs, sources, gradient, targets, out[tap], matrix_rows)


@cpu_kernel
def finish(
    first: int,
    end: int,
    features: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    residual: np.ndarray,
    floor: float,
) -> None:
    """max(features * scale + shift + residual, floor). The residual may have no rows."""
    like, width = zeros(features, LANES), features.shape[1]
    floors = broadcast(like, np.full(1, floor, np.float32), 0)
    for row in range(first, end):
        for column in range(0, width, LANES):
            at, factors = row * width + column, load(like, scale, column)
            values = multiply_add(load(like, features, at), factors, load(like, shift, column))
            if len(residual):
                values = values + load(like, residual, at)
            store(maximum(floors, values), features, at)
