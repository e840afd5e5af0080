"""Triton kernels for sparse convolution, as implicit matrix products.

Each output is summed by one program in a fixed order, so results repeat bit for bit.
"""

# ruff: noqa: ANN001, ANN201
# mypy: disable-error-code="no-untyped-def"
# Triton reads a kernel's annotations as types of its own.

from math import gcd

import torch
import triton
import triton.language as tl
from torch import Tensor

_VOXELS = 256
_PAIRS_PER_PROGRAM, _MOST_PROGRAMS = 1024, 2048


@triton.jit(do_not_specialize=["count", "halvings"])
def search_columns(
    keys, columns, table, count, halvings, taps, HEIGHT: tl.constexpr, VOXELS: tl.constexpr
):
    """One binary search finds a column's lowest cell, and the cells above it follow in `keys`."""
    rows, column = tl.program_id(0).to(tl.int64) * VOXELS + tl.arange(0, VOXELS), tl.program_id(1)
    lowest = tl.load(keys + rows, rows < count, 0) + tl.load(columns + column)
    cursor = tl.zeros([VOXELS], tl.int32)
    for halving in range(halvings):
        ahead = cursor + (1 << (halvings - 1 - halving))
        is_below = (ahead <= count) & (tl.load(keys + ahead - 1, ahead <= count, 0) < lowest)
        cursor = tl.where(is_below, ahead, cursor)
    for step in tl.static_range(HEIGHT):
        is_there = (cursor < count) & (tl.load(keys + cursor, cursor < count, 0) == lowest + step)
        tap = column * HEIGHT + step
        tl.store(table + rows * taps + tap, tl.where(is_there, cursor, -1), rows < count)
        cursor += is_there.to(tl.int32)


@triton.jit(do_not_specialize=["taps"])
def convolve_tiles(
    features,
    weight,
    out,
    targets,
    sources,
    active,
    num_active,
    taps,
    in_width,
    out_width,
    out_stride,
    tap_stride,
    in_stride,
    ROWS: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
):
    """Each program gives `OUT` channels of one tile, from the taps that reach any of its rows."""
    blocks, steps = tl.cdiv(out_width, OUT), in_width // IN
    tile, rows = tl.program_id(0).to(tl.int64) // blocks, tl.arange(0, ROWS)
    outs = tl.program_id(0) % blocks * OUT + tl.arange(0, OUT)[None, :]
    total = tl.zeros([ROWS, OUT], tl.float32)
    for step in range(tl.load(num_active + tile) * steps):
        slot, ins = tile * taps + step // steps, step % steps * IN + tl.arange(0, IN)
        source = tl.load(sources + slot * ROWS + rows).to(tl.int64)[:, None]
        inputs = tl.load(features + source * in_width + ins[None, :], source >= 0, 0.0)
        at = tl.load(active + slot) * tap_stride + ins[:, None] * in_stride + outs * out_stride
        matrix = tl.load(weight + at, outs < out_width, 0.0)
        total = tl.dot(inputs, matrix, total, input_precision="tf32x3")
    target = tl.load(targets + tile * ROWS + rows).to(tl.int64)[:, None]
    tl.store(out + target * out_width + outs, total, (target >= 0) & (outs < out_width))


@triton.jit(do_not_specialize=["taps"])
def sum_outer_products(
    gradient,
    features,
    sums,
    targets,
    sources,
    starts,
    taps,
    in_width,
    out_width,
    PAIRS: tl.constexpr,
    IN: tl.constexpr,
    OUT: tl.constexpr,
):
    """Each program gives one block of a tap's weight gradient, from one part of its pairs."""
    tap, block, part = tl.program_id(0) % taps, tl.program_id(0) // taps, tl.program_id(1)
    ins = block % tl.cdiv(in_width, IN) * IN + tl.arange(0, IN)
    outs = block // tl.cdiv(in_width, IN) * OUT + tl.arange(0, OUT)
    first, end = tl.load(starts + tap), tl.load(starts + tap + 1)
    span = tl.cdiv(end - first, tl.num_programs(1) * PAIRS) * PAIRS
    first += part * span
    end = tl.minimum(end, first + span)
    total = tl.zeros([OUT, IN], tl.float32)
    for base in range(first, end, PAIRS):
        pairs = base + tl.arange(0, PAIRS)
        target = tl.load(targets + pairs, pairs < end, -1).to(tl.int64)[:, None]
        source = tl.load(sources + pairs, pairs < end, -1).to(tl.int64)[:, None]
        has_output = (target >= 0) & (outs[None, :] < out_width)
        has_input = (source >= 0) & (ins[None, :] < in_width)
        outputs = tl.load(gradient + target * out_width + outs[None, :], has_output, 0.0)
        inputs = tl.load(features + source * in_width + ins[None, :], has_input, 0.0)
        total = tl.dot(tl.trans(outputs), inputs, total, input_precision="tf32x3")
    at = ((part * out_width + outs[:, None]) * taps + tap) * in_width + ins[None, :]
    tl.store(sums + at, total, (outs[:, None] < out_width) & (ins[None, :] < in_width))


def neighbor_table(keys: Tensor, columns: Tensor, height: int) -> Tensor:
    count, taps = len(keys), len(columns) * height
    table = keys.new_empty(count, taps, dtype=torch.int32)
    grid = (-(-count // _VOXELS), len(columns))
    search_columns[grid](keys, columns, table, count, count.bit_length(), taps, height, _VOXELS)
    return table


def _block(width: int, largest: int) -> int:
    return min(largest, 1 << (width - 1).bit_length())


def convolve(
    features: Tensor, weight: Tensor, tiles: tuple[Tensor, ...], count: int, mirrored: bool
) -> Tensor:
    """`[count, out]`, by `[out, taps, in]` weights of any strides. Widths are multiples of 16."""
    (out_width, taps, in_width), (num_tiles, _, rows) = weight.shape, tiles[1].shape
    out_stride, tap_stride, in_stride = weight.stride()
    if mirrored:
        weight, tap_stride = weight[:, -1], -tap_stride
    is_wide = features.dtype == torch.float32
    out = features.new_empty(count, out_width)
    in_block = gcd(in_width, 32 if is_wide else 64)
    out_block = _block(out_width, 64 if is_wide else 128)
    convolve_tiles[(num_tiles * -(-out_width // out_block),)](
        *(features, weight, out, *tiles, taps, in_width, out_width),
        *(out_stride, tap_stride, in_stride, rows, in_block, out_block),
        num_warps=4,
        num_stages=3 if is_wide else 5,
    )
    return out


def weight_gradient(gradient: Tensor, features: Tensor, pairs: tuple[Tensor, ...]) -> Tensor:
    """`[out, taps, in]` in float32."""
    taps, in_width, out_width = len(pairs[2]) - 1, features.shape[1], gradient.shape[1]
    is_wide = features.dtype == torch.float32
    largest = 64 if is_wide else 128
    in_block, out_block = _block(in_width, largest), _block(out_width, largest)
    programs = taps * -(-in_width // in_block) * -(-out_width // out_block)
    parts = max(1, min(len(pairs[0]) // (taps * _PAIRS_PER_PROGRAM), _MOST_PROGRAMS // programs))
    sums = features.new_empty(parts, out_width, taps, in_width, dtype=torch.float32)
    sum_outer_products[(programs, parts)](
        *(gradient, features, sums, *pairs, taps, in_width, out_width),
        *(32 if is_wide else 64, in_block, out_block),
        num_warps=4,
        num_stages=3 if is_wide else 5,
    )
    return sums.sum(dim=0)
