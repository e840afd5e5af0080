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
