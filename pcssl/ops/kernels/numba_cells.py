"""Grouping rows by integer keys, and sums over the groups."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel


@cpu_kernel
def cell_keys(points: np.ndarray, side: float, origin: np.ndarray, shift: float) -> np.ndarray:
    """Keys that sort as the cells floor((points - origin) / side + shift) do, axis by axis.

    They are empty if there are more cells than int64 can number.
    """
    keys, cells, total = np.zeros(len(points), np.int64), np.empty(len(points), np.int64), 1.0
    for axis in range(points.shape[1] if len(points) else 0):
        start = origin[axis]
        for row in range(len(points)):
            cell = np.floor((points[row, axis] - start) / side + shift)
            cells[row] = min(max(cell, -(2.0**62)), 2.0**62)
        low, high = cells[0], cells[0]
        for row in range(len(points)):
            low, high = min(low, cells[row]), max(high, cells[row])
        total *= float(high) - float(low) + 1
        for row in range(len(points)):
            keys[row] = keys[row] * (high - low + 1) + (cells[row] - low)
    return keys if total < 2.0**61 else keys[:0]


@cpu_kernel
def pack_rows(keys: np.ndarray, bits: int) -> np.ndarray:
    packed = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        packed[row] = keys[row] << bits | row
    return packed


@cpu_kernel
def number_groups(packed: np.ndarray, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Each group's first row and each row's group, from sorted `key << bits | row`."""
    firsts, groups = np.empty(len(packed) + 1, np.int64), np.empty(len(packed), np.int64)
    count, last = 0, -1
    for value in packed:
        key, row = value >> bits, value & (1 << bits) - 1
        firsts[count] = row
        count += key != last
        groups[np.uint64(row)], last = count - 1, key
    return firsts[:count], groups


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
