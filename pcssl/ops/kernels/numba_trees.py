"""The votes of decision trees that are stored as plain arrays.

Neighbouring points mostly take the same path. So 64 of them descend together, as the bits of a
mask, and no branch depends on a comparison.
"""

import numpy as np

from pcssl.runtime.jit import cpu_kernel

from .simd import aligned_zeros, broadcast, load, mask_at_most, select, store, zeros

CLASSES_AT_ONCE = 4
_GROUP = 64
_BLOCK = 16 * _GROUP  # points pass one tree together, while its nodes are in the cache
_QUEUE = np.uint64(127)  # as a mask. At most one node waits for each point of a group


@cpu_kernel
def _find_leaves(
    columns: np.ndarray,
    root: int,
    nodes: np.ndarray,
    thresholds: np.ndarray,
    queue: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Fill `leaves` with the row of votes for each point of `[features, _GROUP]` columns."""
    like, found = zeros(columns, _GROUP), zeros(nodes, _GROUP)
    head, tail, nothing, one = np.uint64(0), np.uint64(1), np.uint64(0), np.uint64(1)
    queue[0, 0], queue[0, 1] = root, ~nothing
    while head != tail:
        node, mask = queue[head, 0], queue[head, 1]
        head, column = head + one & _QUEUE, nodes[node, 0]
        found = select(mask, broadcast(like, nodes, 2 * np.int64(node) + 1), found)
        mask &= nothing - np.uint64(column >= 0)
        values = load(like, columns, max(column, 0) * _GROUP)
        left = mask & mask_at_most(values, broadcast(like, thresholds, node))
        queue[tail, 0], queue[tail, 1] = node + one, left
        tail = tail + np.uint64(left != nothing) & _QUEUE
        queue[tail, 0], queue[tail, 1] = nodes[node, 1], mask ^ left
        tail = tail + np.uint64(mask != left) & _QUEUE
    store(found, leaves, 0)


@cpu_kernel
def count_votes(
    first: int,
    end: int,
    inputs: np.ndarray,
    order: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    thresholds: np.ndarray,
    votes: np.ndarray,
    out: np.ndarray,
) -> None:
    """For the points `order[first:end]`. See `models.forest.Forest` for the arrays.

    Args:
        nodes: `[nodes, 2]` int32: its `columns` and `targets`.
        votes, out: float32, with a multiple of `CLASSES_AT_ONCE` columns.
    """
    shape, width = (_BLOCK // _GROUP, inputs.shape[1], _GROUP), out.shape[1]
    columns = aligned_zeros(_BLOCK * inputs.shape[1], np.float32).reshape(shape)
    queue, leaves = np.empty((_QUEUE + 1, 2), np.uint64), np.empty(_BLOCK, np.int32)
    like = zeros(out, CLASSES_AT_ONCE)
    for start in range(first, end, _BLOCK):
        rows = order[start : min(start + _BLOCK, end)]
        sums = np.zeros((len(rows), width), np.float32)
        for point, row in enumerate(rows):
            for column in range(inputs.shape[1]):
                columns[point // _GROUP, column, point % _GROUP] = inputs[row, column]
        for root in roots:
            for point in range(0, len(rows), _GROUP):
                group = columns[point // _GROUP]
                _find_leaves(group, root, nodes, thresholds, queue, leaves[point:])
            for column in range(0, width, CLASSES_AT_ONCE):
                for point in range(len(rows)):
                    at, vote = point * width + column, leaves[point] * width + column
                    store(load(like, sums, at) + load(like, votes, vote), sums, at)
        for point, row in enumerate(rows):
            for column in range(width):
                out[row, column] = sums[point, column]
