"""Grouping rows by integer keys, and sums over the groups."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel


@cpu_kernel
def cell_keys(
    points: np.ndarray, side: float, shift: float, grid: np.ndarray, out: np.ndarray
) -> None:
    """Keys that sort as the cells floor((points - origin) / side + shift) do, axis by axis.

    Args:
        grid: `[3, D]`: the origin, the lowest cell, and the number of cells.
    """
    for row in range(len(points)):
        key = 0
        for axis in range(points.shape[1]):
            cell = np.floor((points[row, axis] - grid[0, axis]) / side + shift)
            key = key * np.int64(grid[2, axis]) + np.int64(cell - grid[1, axis])
        out[row] = key


@cpu_kernel
def pack_rows(keys: np.ndarray, bits: int) -> None:
    for row in range(len(keys)):
        keys[row] = keys[row] << bits | row


@cpu_kernel
def number_groups(packed: np.ndarray, bits: int, groups: np.ndarray) -> int:
    """From sorted `key << bits | row`, fill in each row's group, and return their number.

    `packed` then starts with each group's first row.
    """
    count, last = 0, -1
    for place in range(len(packed)):
        key, row = packed[place] >> bits, packed[place] & (1 << bits) - 1
        packed[count] = row
        count += key != last
        groups[np.uint64(row)], last = count - 1, key
    return count


@cpu_kernel
def group_means(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    sums, sizes = np.zeros((count, values.shape[1])), np.zeros(count)
    for row in range(len(values)):
        group = np.uint64(groups[row])
        sizes[group] += 1
        for column in range(values.shape[1]):
            sums[group, column] += values[row, column]
    for group in range(count):
        for column in range(values.shape[1]):
            sums[group, column] /= sizes[group]
    return sums


@cpu_kernel
def lowest_in_groups(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """For each group, the first row that has its lowest value."""
    least, rows = np.full(count, np.inf), np.zeros(count, np.int64)
    for row in range(len(values) - 1, -1, -1):
        group = np.uint64(groups[row])
        is_lower = values[row] <= least[group]
        least[group] = values[row] if is_lower else least[group]
        rows[group] = row if is_lower else rows[group]
    return rows


@cpu_kernel
def low_in_groups(values: np.ndarray, groups: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """For each group, the row whose value has that rank in it. Equal values rank by their rows."""
    ends = np.cumsum(ranks + 1)
    least, rows = np.full(ends[-1], np.inf), np.zeros(ends[-1], np.int64)
    for row in range(len(values)):
        value, place = values[row], ends[groups[row]] - 1
        if value < least[place]:
            first = place - ranks[groups[row]]
            while place > first and value < least[place - 1]:
                least[place], rows[place] = least[place - 1], rows[place - 1]
                place -= 1
            least[place], rows[place] = value, row
    return rows[ends - 1]


@cpu_kernel
def rows_by_group(groups: np.ndarray, starts: np.ndarray, first_row: int, out: np.ndarray) -> None:
    """A counting sort, given where each group starts in `out`."""
    places = starts.copy()
    for row in range(len(groups)):
        out[places[groups[row]]] = first_row + row
        places[groups[row]] += 1


@cpu_kernel
def morton_keys(points: np.ndarray, low: np.ndarray, scale: float, out: np.ndarray) -> None:
    """Interleave the bits of (points - low) * scale, which must be under 2²¹."""
    for row in range(len(points)):
        key = 0
        for axis in range(3):
            bits = np.int64((points[row, axis] - low[axis]) * scale)
            bits = (bits | bits << 32) & 0x1F00000000FFFF
            bits = (bits | bits << 16) & 0x1F0000FF0000FF
            bits = (bits | bits << 8) & 0x100F00F00F00F00F
            bits = (bits | bits << 4) & 0x10C30C30C30C30C3
            key |= ((bits | bits << 2) & 0x1249249249249249) << axis
        out[row] = key


@cpu_kernel
def _end_of_group(packed: np.ndarray, bits: int, first: int) -> int:
    end = first + 1
    while end < len(packed) and packed[end] >> bits == packed[first] >> bits:
        end += 1
    return end


@cpu_kernel
def drop_repeats(
    first: int,
    end: int,
    count: int,
    packed: np.ndarray,
    bits: int,
    points: np.ndarray,
    inverse: np.ndarray,
) -> tuple[int, int]:
    """Sort each group's points, and append the distinct ones to the `count` at the front.

    Args:
        packed: Sorted `key << bits | row`, of which the groups that start before `end` are done.
        points: In that order.

    Returns:
        The start of the next group, and the new count.
    """
    while first < end:
        last = _end_of_group(packed, bits, first)
        gap = last - first
        while gap > 1:  # Shell's sort: most groups are tiny
            gap = max(1, gap * 4 // 9) | 1
            for start in range(first + gap, last):
                for place in range(start, first + gap - 1, -gap):
                    a, b = points[place - gap], points[place]
                    if (a[0], a[1], a[2]) <= (b[0], b[1], b[2]):
                        break
                    a[0], a[1], a[2], b[0], b[1], b[2] = b[0], b[1], b[2], a[0], a[1], a[2]
                    packed[place - gap], packed[place] = packed[place], packed[place - gap]
        for place in range(first, last):
            x, y, z = points[place, 0], points[place, 1], points[place, 2]
            before = points[count - 1, 0], points[count - 1, 1], points[count - 1, 2]
            if place == first or (x, y, z) != before:
                points[count, 0], points[count, 1], points[count, 2] = x, y, z
                count += 1
            inverse[packed[place] & (1 << bits) - 1] = count - 1
        first = last
    return first, count


@cpu_kernel
def mark_central(
    first: int, end: int, packed: np.ndarray, bits: int, points: np.ndarray, out: np.ndarray
) -> int:
    """Mark the row that is nearest to its group's mean. Groups are as for `drop_repeats`."""
    mask = (1 << bits) - 1
    while first < end:
        last, best = _end_of_group(packed, bits, first), packed[first] & mask
        if last - first > 2:
            x0, y0, z0 = points[best, 0], points[best, 1], points[best, 2]
            x = y = z = 0.0
            for place in range(first, last):
                row = packed[place] & mask
                x, y, z = (
                    x + (points[row, 0] - x0),
                    y + (points[row, 1] - y0),
                    z + (points[row, 2] - z0),
                )
            x, y, z, least = x / (last - first), y / (last - first), z / (last - first), np.inf
            for place in range(first, last):
                row = packed[place] & mask
                dx, dy, dz = (
                    points[row, 0] - x0 - x,
                    points[row, 1] - y0 - y,
                    points[row, 2] - z0 - z,
                )
                square = dx * dx + dy * dy + dz * dz
                best, least = (row, square) if square < least else (best, least)
        out[best], first = True, last
    return first
