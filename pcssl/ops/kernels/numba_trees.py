"""The votes of decision trees that are stored as plain arrays."""

import numpy as np

from pcssl.runtime.jit import cpu_kernel

_BLOCK = 2048  # points pass one tree together, while its nodes are in the cache


@cpu_kernel
def add_votes(
    first: int,
    end: int,
    inputs: np.ndarray,
    roots: np.ndarray,
    columns: np.ndarray,
    thresholds: np.ndarray,
    targets: np.ndarray,
    votes: np.ndarray,
    out: np.ndarray,
) -> None:
    """See `models.forest.Forest` for the arrays."""
    for start in range(first, end, _BLOCK):
        for root in roots:
            for point in range(start, min(start + _BLOCK, end)):
                node = root
                while columns[node] >= 0:
                    is_left = inputs[point, columns[node]] <= thresholds[node]
                    node = node + 1 if is_left else targets[node]
                for label in range(out.shape[1]):
                    out[point, label] += votes[targets[node], label]
