"""The Triton kernels, and the functions that launch them on packed clouds.

They are compiled without fused multiply-adds, and so round as the PyTorch forms do. A key is
`squared distance bits << 32 | index`, so the smallest is the nearest point with the lowest index.
"""

# ruff: noqa: ANN001, ANN201, ANN202
# mypy: disable-error-code="no-untyped-def"
# Triton reads a kernel's annotations as types of its own.

import torch
import triton
import triton.language as tl
from torch import Tensor

OPTIONS = {"enable_fp_fusion": False}
# A cloud up to this size stays in registers while it is sampled.
MAX_IN_REGISTERS = 8192
QUERIES, TILE = 16, 128
SIDE, SPLATS = 8, 32
_INT32_MAX = tl.constexpr(0x7FFFFFFF)
_INT64_MAX = tl.constexpr(0x7FFFFFFF_FFFFFFFF)
_INDEX_MASK = tl.constexpr(0xFFFFFFFF)


@triton.jit
def _load(points, rows, valid):
    at = points + 3 * rows
    return tl.load(at, valid, 0.0), tl.load(at + 1, valid, 0.0), tl.load(at + 2, valid, 0.0)


@triton.jit
def _bits(dx, dy, dz):
    return (dx * dx + dy * dy + dz * dz).to(tl.int32, bitcast=True) & _INT32_MAX


@triton.jit
def _cloud(points, offsets, cloud):
    first = tl.load(offsets + cloud)
    return points + 3 * first, first, tl.load(offsets + cloud + 1) - first


@triton.jit
def sample_in_registers(points, offsets, start, out, count, SIZE: tl.constexpr):
    cloud = tl.program_id(0).to(tl.int64)
    cloud_points, _, size = _cloud(points, offsets, cloud)
    rows = tl.arange(0, SIZE)
    xs, ys, zs = _load(cloud_points, rows, rows < size)
    to_chosen = tl.where(rows < size, _INT32_MAX, -1)
    chosen = tl.load(start + cloud)
    for slot in range(count):
        tl.store(out + cloud * count + slot, chosen)
        x, y, z = _load(cloud_points, chosen, chosen < size)
        to_chosen = tl.minimum(to_chosen, _bits(x - xs, y - ys, z - zs))
        chosen = tl.argmax(to_chosen, 0, tie_break_left=True).to(tl.int64)


@triton.jit
def sample_in_tiles(points, offsets, start, out, count, scratch, SIZE: tl.constexpr):
    cloud = tl.program_id(0).to(tl.int64)
    cloud_points, first, size = _cloud(points, offsets, cloud)
    chosen = tl.load(start + cloud)
    for slot in range(count):
        tl.store(out + cloud * count + slot, chosen)
        x, y, z = _load(cloud_points, chosen, chosen < size)
        best = tl.full([SIZE], -1, tl.int64)
        for base in range(0, size, SIZE):
            rows = base + tl.arange(0, SIZE).to(tl.int64)
            xs, ys, zs = _load(cloud_points, rows, rows < size)
            known = tl.load(scratch + first + rows, rows < size, -1)
            to_chosen = tl.minimum(known, _bits(x - xs, y - ys, z - zs))
            tl.store(scratch + first + rows, to_chosen, rows < size)
            best = tl.maximum(best, to_chosen.to(tl.int64) << 32 | (_INDEX_MASK - rows))
        chosen = _INDEX_MASK - (tl.max(best, 0) & _INDEX_MASK)
        tl.debug_barrier()


@triton.jit
def _queries(query, query_offsets, programs, QUERIES: tl.constexpr):
    """This program's cloud, and its rows of the queries with their coordinates as columns."""
    program = tl.program_id(0).to(tl.int64)
    cloud = program // programs
    rows = tl.load(query_offsets + cloud) + program % programs * QUERIES + tl.arange(0, QUERIES)
    is_query = rows < tl.load(query_offsets + cloud + 1)
    x, y, z = _load(query, rows, is_query)
    return cloud, rows, is_query, x[:, None], y[:, None], z[:, None]


@triton.jit
def _keys(cloud_points, size, base, x, y, z, TILE: tl.constexpr):
    rows = base + tl.arange(0, TILE).to(tl.int64)[None, :]
    xs, ys, zs = _load(cloud_points, rows, rows < size)
    keys = _bits(x - xs, y - ys, z - zs).to(tl.int64) << 32 | rows
    return tl.where(rows < size, keys, _INT64_MAX)


@triton.jit
def nearest_one(
    query, query_offsets, points, offsets, out, programs, QUERIES: tl.constexpr, TILE: tl.constexpr
):
    cloud, rows, is_query, x, y, z = _queries(query, query_offsets, programs, QUERIES)
    cloud_points, _, size = _cloud(points, offsets, cloud)
    best = tl.full([QUERIES, TILE], _INT64_MAX, tl.int64)
    for base in range(0, size, TILE):
        best = tl.minimum(best, _keys(cloud_points, size, base, x, y, z, TILE))
    tl.store(out + rows, tl.min(best, 1) & _INDEX_MASK, is_query)


@triton.jit
def nearest_many(
    query,
    query_offsets,
    points,
    offsets,
    out,
    programs,
    k,
    SLOTS: tl.constexpr,
    QUERIES: tl.constexpr,
    TILE: tl.constexpr,
):
    cloud, rows, is_query, x, y, z = _queries(query, query_offsets, programs, QUERIES)
    cloud_points, _, size = _cloud(points, offsets, cloud)
    slots = tl.arange(0, SLOTS).to(tl.int64)[None, :] + tl.zeros([QUERIES, SLOTS], tl.int64)
    # Empty slots get distinct keys, so that each row has one worst. Slots beyond k get -1.
    best = tl.where(slots < k, _INT64_MAX - slots, -1)
    for base in range(0, size, TILE):
        keys = _keys(cloud_points, size, base, x, y, z, TILE)
        least, worst = tl.min(keys, 1), tl.max(best, 1)
        while tl.max((least < worst).to(tl.int32), 0) > 0:
            best = tl.where(best == worst[:, None], tl.minimum(least, worst)[:, None], best)
            keys = tl.where(keys == least[:, None], _INT64_MAX, keys)
            least, worst = tl.min(keys, 1), tl.max(best, 1)
    last = tl.full([QUERIES], -1, tl.int64)
    for slot in range(k):
        following = tl.min(tl.where(best > last[:, None], best, _INT64_MAX), 1)
        last = tl.where(slot < size, following, last)
        tl.store(out + rows * k + slot, last & _INDEX_MASK, is_query)


@triton.jit
def in_balls(
    query,
    query_offsets,
    points,
    offsets,
    out,
    programs,
    k,
    squared_radius,
    SLOTS: tl.constexpr,
    QUERIES: tl.constexpr,
    TILE: tl.constexpr,
):
    cloud, rows, is_query, x, y, z = _queries(query, query_offsets, programs, QUERIES)
    cloud_points, _, size = _cloud(points, offsets, cloud)
    num_hits, first = tl.zeros([QUERIES], tl.int32), tl.full([QUERIES], _INT64_MAX, tl.int64)
    for base in range(0, size, TILE):
        places = base + tl.arange(0, TILE).to(tl.int64)[None, :]
        xs, ys, zs = _load(cloud_points, places, places < size)
        squared = _bits(x - xs, y - ys, z - zs).to(tl.float32, bitcast=True)
        hits = (squared < squared_radius) & (places < size) & is_query[:, None]
        slot = num_hits[:, None] + tl.cumsum(hits.to(tl.int32), 1) - 1
        tl.store(out + rows[:, None] * k + slot, places, hits & (slot < k))
        first = tl.minimum(first, tl.min(tl.where(hits, places, _INT64_MAX), 1))
        num_hits += tl.sum(hits.to(tl.int32), 1)
    slots = tl.arange(0, SLOTS)[None, :]
    spare = is_query[:, None] & (slots >= num_hits[:, None]) & (slots < k)
    tl.store(out + rows[:, None] * k + slots, tl.where(num_hits > 0, first, 0)[:, None], spare)


@triton.jit
def nearest_splats(
    splats, offsets, winner, depth, size, across, SIDE: tl.constexpr, SPLATS: tl.constexpr
):
    """Each program draws one square of a picture, which is `across` squares wide."""
    program = tl.program_id(0).to(tl.int64)
    cloud, pixels = program // (across * across), tl.arange(0, SIDE * SIDE)
    rows = program // across % across * SIDE + pixels // SIDE
    columns = program % across * SIDE + pixels % SIDE
    first = tl.load(offsets + cloud)
    count = tl.load(offsets + cloud + 1) - first
    best = tl.full([SIDE * SIDE], float("inf"), tl.float32)
    chosen = tl.full([SIDE * SIDE], -1, tl.int64)
    for base in range(0, count, SPLATS):
        places = base + tl.arange(0, SPLATS).to(tl.int64)[None, :]
        at, valid = splats + 5 * (first + places), places < count
        dx = columns.to(tl.float32)[:, None] + 0.5 - tl.load(at, valid, 0.0)
        dy = rows.to(tl.float32)[:, None] + 0.5 - tl.load(at + 1, valid, 0.0)
        spread, radius = dx * dx + dy * dy, tl.load(at + 3, valid, 0.0)
        surface = tl.load(at + 2, valid, 0.0) + spread * tl.load(at + 4, valid, 0.0)
        surface = tl.where((spread <= radius * radius) & (radius > 0), surface, float("inf"))
        least = tl.min(surface, 1)
        earliest = tl.min(tl.where(surface == least[:, None], places, _INT64_MAX), 1)
        chosen = tl.where(least < best, earliest, chosen)
        best = tl.minimum(best, least)
    pixel, inside = (cloud * size + rows) * size + columns, (rows < size) & (columns < size)
    tl.store(winner + pixel, chosen, inside)
    tl.store(depth + pixel, best, inside)


def draw_splats(splats: Tensor, offsets: Tensor, winner: Tensor, depth: Tensor) -> None:
    clouds, size = winner.shape[:2]
    across = triton.cdiv(size, SIDE)
    arguments = (splats.contiguous(), offsets.contiguous(), winner, depth, size, across)
    nearest_splats[(clouds * across**2,)](*arguments, SIDE, SPLATS, **OPTIONS)


def sampling_size(longest: int) -> int:
    """The padded cloud size for which the FPS kernel is compiled."""
    return min(max(32, triton.next_power_of_2(longest)), 2 * MAX_IN_REGISTERS)


def farthest_points(
    points: Tensor, offsets: Tensor, start: Tensor, count: int, longest: int
) -> Tensor:
    out, size = start.new_empty(len(start), count), sampling_size(longest)
    arguments = (points.contiguous(), offsets.contiguous(), start.contiguous(), out, count)
    if size <= MAX_IN_REGISTERS:
        warps = max(1, min(16, size // 256))
        sample_in_registers[(len(start),)](*arguments, size, num_warps=warps, **OPTIONS)
    else:
        scratch = torch.full_like(points[:, 0], _INT32_MAX.value, dtype=torch.int32)
        tile = MAX_IN_REGISTERS // 2
        sample_in_tiles[(len(start),)](*arguments, scratch, tile, num_warps=16, **OPTIONS)
    return out


def search(
    query: Tensor,
    query_offsets: Tensor,
    points: Tensor,
    offsets: Tensor,
    k: int,
    most_queries: int,
    squared_radius: float | None = None,
) -> Tensor:
    """The `k` nearest points, or with a radius the first `k` within it."""
    out, programs = offsets.new_empty(len(query), k), triton.cdiv(most_queries, QUERIES)
    packed = [tensor.contiguous() for tensor in (query, query_offsets, points, offsets)]
    arguments = (*packed, out, programs)
    grid, slots = (programs * (len(offsets) - 1),), max(2, triton.next_power_of_2(k))
    if squared_radius is not None:
        in_balls[grid](*arguments, k, squared_radius, slots, QUERIES, TILE, **OPTIONS)
    elif k > 1:
        nearest_many[grid](*arguments, k, slots, QUERIES, TILE, **OPTIONS)
    else:
        nearest_one[grid](*arguments, QUERIES, TILE, **OPTIONS)
    return out
