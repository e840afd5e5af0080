"""The Numba kernels of `linear_max`. No result depends on how `first` and `end` divide the work."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel


@cpu_kernel
def largest_in_groups(
    first: int, end: int, values: np.ndarray, largest: np.ndarray, winners: np.ndarray
) -> None:
    """The max and argmax over K of `[groups, K, width]`. NaN wins, as in torch."""
    for group in range(first, end):
        best, argmax = largest[group], winners[group]
        best[:], argmax[:] = -np.inf, 0
        for point in range(values.shape[1]):
            row = values[group, point]
            for i in range(len(row)):
                value, known, index = row[i], best[i], argmax[i]
                wins = (value > known) | (value != value)
                best[i], argmax[i] = value if wins else known, np.int32(point) if wins else index


@cpu_kernel
def input_gradient(
    first: int,
    end: int,
    gradient: np.ndarray,
    winners: np.ndarray,
    weight: np.ndarray,
    out: np.ndarray,
) -> None:
    """The gradient of the inputs, for groups `first` to `end`."""
    for group in range(first, end):
        out[group] = 0
        for column in range(len(weight)):
            factor, point = gradient[group, column], np.uint32(winners[group, column])
            for i in range(weight.shape[1]):
                out[group, point, i] += factor * weight[column, i]


@cpu_kernel
def weight_gradient(
    first: int,
    end: int,
    gradient: np.ndarray,
    winners: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """The gradient of the weight, for its rows `first` to `end`."""
    for group in range(len(values)):
        for column in range(np.uint64(first), np.uint64(end)):
            factor, point = gradient[group, column], np.uint32(winners[group, column])
            for i in range(out.shape[1]):
                out[column, i] += factor * values[group, point, i]
