"""The Numba kernels behind rulebooks."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel


@cpu_kernel
def find_neighbors(
    first: int, end: int, keys: np.ndarray, columns: np.ndarray, table: np.ndarray
) -> None:
    """Fill the neighbour table. The keys are sorted, so each column's cursor only advances."""
    height, count = table.shape[1] // len(columns), len(keys)
    cursors = np.searchsorted(keys, keys[first] + columns)
    table[first:end] = -1
    for row in range(first, end):
        for column in range(len(columns)):
            lowest, cursor = keys[row] + columns[column], cursors[column]
            while cursor < count and keys[cursor] < lowest:
                cursor += 1
            cursors[column] = cursor
            while cursor < count and keys[cursor] < lowest + height:
                table[row, column * height + keys[cursor] - lowest] = cursor
                cursor += 1


@cpu_kernel
def list_pairs(table: np.ndarray) -> tuple[np.ndarray, ...]:
    """The fields of `Rules`, in their order."""
    rows, taps = table.shape
    counts = np.zeros(taps, np.int64)
    for row in range(rows):
        for tap in range(taps):
            counts[tap] += table[row, tap] >= 0
    following, total = counts.cumsum() - counts, counts.sum()
    sources, targets = np.empty(total, np.int32), np.empty(total, np.int32)
    by_target, starts, done = np.empty(total, np.int32), np.empty(rows, np.int32), 0
    for row in range(rows):
        starts[row] = done
        for tap in range(taps):
            if table[row, tap] >= 0:
                pair = following[tap]
                sources[pair], targets[pair], by_target[done] = table[row, tap], row, pair
                following[tap] += 1
                done += 1
    return sources, targets, counts, by_target, starts
