"""Connected components in space."""

import numpy as np

_STEPS_IN_RADIUS = 3


def touching_groups(points: np.ndarray, radius: float) -> np.ndarray:
    """Label the connected components of `[N, 3]` points, linking those within `radius`.

    Points are first merged in cubes of a third of the radius, since the pairs among densely
    clustered votes would not fit into memory.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import cKDTree

    cells = np.floor((points - points[0]) * (_STEPS_IN_RADIUS / radius))
    order = np.lexsort(cells.T)
    is_first = np.r_[True, np.diff(cells[order], axis=0).any(axis=1)]
    kept, inverse = points[order[is_first]], np.empty(len(points), np.int64)
    inverse[order] = is_first.cumsum() - 1
    pairs = cKDTree(kept).query_pairs(radius, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(kept), len(kept)))
    return connected_components(links, directed=False)[1][inverse]
