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
def halve_cells(cells: np.ndarray) -> np.ndarray:
    halved = np.empty((len(cells), 4), np.int64)
    for row in range(len(cells)):
        for column in range(4):
            halved[row, column] = cells[row, column] >> (column > 0)
    return halved


@cpu_kernel
def link_parents(
    cells: np.ndarray, parents: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The tables of a convolution of size and stride 2: with a row for each parent, and back."""
    forward, backward = np.full((count, 8), -1, np.int32), np.full((len(cells), 8), -1, np.int32)
    for row in range(len(cells)):
        tap = (cells[row, 1] & 1) * 4 + (cells[row, 2] & 1) * 2 + (cells[row, 3] & 1)
        forward[parents[row], tap], backward[row, tap] = row, parents[row]
    return forward, backward
