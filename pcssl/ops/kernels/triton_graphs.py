"""Triton kernels on graphs: choosing neighbours, pooling over them, and matching."""

# ruff: noqa: ANN001, ANN201, ANN202
# mypy: disable-error-code="no-untyped-def"
# Triton reads a kernel's annotations as types of its own.

import torch
import triton
import triton.language as tl
from torch import Tensor

_ROWS, _CHANNELS = 16, 64
_INT32_MIN = tl.constexpr(-0x80000000)


@triton.jit
def pick_largest(values, out, size, k, SIZE: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, SIZE)
    bits = tl.load(values + row * size + columns, columns < size, 0.0).to(tl.int32, bitcast=True)
    # As integers that sort as the values do, so that a NaN too has its place.
    keys = tl.where(bits < 0, _INT32_MIN - bits, bits)
    keys, column = tl.where(columns < size, keys, _INT32_MIN), 0
    for slot in range(k):
        following = tl.min(tl.where(keys == tl.max(keys, 0), columns, SIZE), 0)
        column = tl.where(slot < size, following, column)
        tl.store(out + row * k + slot, column)
        keys = tl.where(columns == column, _INT32_MIN, keys)


@triton.jit
def _cells(count, width, ROWS: tl.constexpr, CHANNELS: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channels = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return rows, channels, (rows < count) & (channels < width)


@triton.jit(do_not_specialize=["count"])
def pool_edges(
    values,
    neighbors,
    sums,
    maxima,
    winners,
    count,
    width,
    k,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    rows, channels, valid = _cells(count, width, ROWS, CHANNELS)
    total = tl.zeros([ROWS, CHANNELS], tl.float32)
    best, winner = total - float("inf"), tl.zeros([ROWS, CHANNELS], tl.int32)
    for slot in range(k):
        neighbor = tl.load(neighbors + rows * k + slot, rows < count, 0)
        value = tl.load(values + neighbor * width + channels, valid, 0.0)
        total += value
        winner = tl.where(value > best, slot, winner)
        best = tl.maximum(best, value, propagate_nan=tl.PropagateNan.ALL)
    tl.store(sums + rows * width + channels, total, valid)
    tl.store(maxima + rows * width + channels, best, valid)
    tl.store(winners + rows * width + channels, winner, valid)


@triton.jit(do_not_specialize=["count"])
def spread_over_edges(
    grad_sums,
    grad_maxima,
    winners,
    neighbors,
    out,
    count,
    width,
    k,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    rows, channels, valid = _cells(count, width, ROWS, CHANNELS)
    to_all = tl.load(grad_sums + rows * width + channels, valid, 0.0)
    to_winner = to_all + tl.load(grad_maxima + rows * width + channels, valid, 0.0)
    winner = tl.load(winners + rows * width + channels, valid, 0)
    for slot in range(k):
        neighbor = tl.load(neighbors + rows * k + slot, rows < count, 0)
        share = tl.where(winner == slot, to_winner, to_all)
        tl.atomic_add(out + neighbor * width + channels, share, valid, sem="relaxed")


@triton.jit(do_not_specialize=["num_rows", "size"])
def augment_paths(costs, out, num_rows, size, SIZE: tl.constexpr):
    """Jonker and Volgenant's method: each row joins by the shortest path to a free column.

    One program solves one problem. A row's dual variable is kept with the column that it owns.
    """
    problem, columns = tl.program_id(0).to(tl.int64), tl.arange(0, SIZE)
    column_duals, row_duals = tl.zeros([SIZE], tl.float32), tl.zeros([SIZE], tl.float32)
    owners = tl.full([SIZE], -1, tl.int32)
    for row in range(num_rows):
        lengths, previous = tl.full([SIZE], float("inf"), tl.float32), tl.full([SIZE], -1, tl.int32)
        is_open = columns < size
        current, column, shortest, offset = row, -1, 0.0, 0.0
        while current >= 0:
            at = costs + (problem * num_rows + current) * size + columns
            through = offset + tl.load(at, columns < size, 0.0) - column_duals
            is_shorter = is_open & (through < lengths)
            lengths = tl.where(is_shorter, through, lengths)
            previous = tl.where(is_shorter, column, previous)
            shortest = tl.min(tl.where(is_open, lengths, float("inf")), 0)
            column = tl.min(tl.where(is_open & (lengths <= shortest), columns, SIZE), 0)
            is_open &= columns != column
            current = tl.max(tl.where(columns == column, owners, -1), 0)
            offset = shortest - tl.sum(tl.where(columns == column, row_duals, 0.0), 0)
        slack = tl.where(is_open | (columns >= size), 0.0, shortest - lengths)
        column_duals -= slack
        row_duals += slack
        while column >= 0:
            before = tl.max(tl.where(columns == column, previous, -1), 0)
            owner = tl.max(tl.where(columns == before, owners, -1), 0)
            dual = tl.sum(tl.where(columns == before, row_duals, 0.0), 0)
            owners = tl.where(columns == column, tl.where(before < 0, row, owner), owners)
            row_duals = tl.where(columns == column, tl.where(before < 0, shortest, dual), row_duals)
            column = before
    tl.store(out + problem * num_rows + owners, columns, owners >= 0)


def _padded(size: int) -> dict[str, int]:
    """A row stays in registers, at most 32 values to a thread."""
    padded = max(32, triton.next_power_of_2(size))
    return {"SIZE": padded, "num_warps": max(1, padded // 1024)}


def largest_in_rows(values: Tensor, k: int) -> Tensor:
    size, out = values.shape[-1], values.new_empty(*values.shape[:-1], k, dtype=torch.long)
    pick_largest[(values.numel() // size,)](values.contiguous(), out, size, k, **_padded(size))
    return out


def _over_edges(kernel: triton.JITFunction, *tensors: Tensor, k: int) -> None:
    count, width = tensors[0].shape
    grid = (triton.cdiv(count, _ROWS), triton.cdiv(width, _CHANNELS))
    kernel[grid](*(tensor.contiguous() for tensor in tensors), count, width, k, _ROWS, _CHANNELS)


def sum_and_max(values: Tensor, neighbors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    sums, maxima = values.new_empty(values.shape), values.new_empty(values.shape)
    winners = values.new_empty(values.shape, dtype=torch.int16)
    _over_edges(pool_edges, values, neighbors, sums, maxima, winners, k=neighbors.shape[1])
    return sums, maxima, winners


def sum_and_max_gradient(
    grad_sums: Tensor, grad_maxima: Tensor, winners: Tensor, neighbors: Tensor
) -> Tensor:
    out, k = grad_sums.new_zeros(grad_sums.shape), neighbors.shape[1]
    _over_edges(spread_over_edges, grad_sums, grad_maxima, winners, neighbors, out, k=k)
    return out


def assign(costs: Tensor) -> Tensor:
    problems, num_rows, size = costs.shape
    out = costs.new_zeros(problems, num_rows, dtype=torch.long)
    augment_paths[(problems,)](costs.contiguous(), out, num_rows, size, **_padded(size))
    return out
