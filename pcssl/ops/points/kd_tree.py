"""Exact nearest neighbours within one cloud of any size, for arrays."""

import numpy as np

from pcssl.runtime import spill

from ..kernels.dispatch import launch

QUERY_WORK = 2000  # one query costs about as much as this many point pairs


class Tree:
    """A k-d tree over `[N, 2 or 3]` points.

    Args:
        dtype: In which differences are taken. float32 needs points near the origin.
    """

    def __init__(self, points: np.ndarray, dtype: type = np.float64) -> None:
        from ..kernels.numba_kd_tree import build_tree

        self.dtype, self._source = dtype, points
        self._points = self._in_space(points)
        self._order = tree_order(self._points)
        self._arrays = build_tree(spill.take(self._points, self._order), self._order)

    def nearest(self, query: np.ndarray, k: int, out: np.ndarray | None = None) -> np.ndarray:
        """`[M, k]` int32 rows, or `out` filled with them, as `knn_indices` gives them."""
        from ..kernels.numba_kd_tree import LEAF, nearest_in_tree

        out = spill.allocate((len(query), k), np.int32) if out is None else out
        if query is self._source or np.array_equal(query, self._source):
            query, order = self._points, self._order
        else:
            order = tree_order(query := self._in_space(query))
        for part in spill.chunks(len(query)):
            count = part.stop - part.start
            arguments = query, order[part], *self._arrays, out
            launch(nearest_in_tree, -(-count // LEAF), QUERY_WORK * count, *arguments)
        return out

    def _in_space(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] == 3:
            return np.ascontiguousarray(values, self.dtype)
        padded = spill.allocate((len(values), 3), self.dtype)
        padded[:, 0], padded[:, 1] = values.T
        return padded


def tree_order(points: np.ndarray) -> np.ndarray:
    """The rows of contiguous `[N, 3]` points as a k-d tree's leaves: neighbours come together."""
    from ..kernels.numba_kd_tree import load_axes, sort_into_leaves

    keys, axes = spill.row_numbers(len(points)), spill.allocate(3 * len(points), np.float32)
    for part in spill.chunks(len(points)):
        load_axes(points, part.start, part.stop, axes.reshape(3, -1))
    sort_into_leaves(keys, axes.reshape(3, -1))
    return spill.by_chunks(lambda part: part.astype(np.uint32), keys)


def nearest_rows(
    query: np.ndarray, points: np.ndarray, k: int, dtype: type = np.float64
) -> np.ndarray:
    """`Tree.nearest`, for one search."""
    return Tree(points, dtype).nearest(query, k)
