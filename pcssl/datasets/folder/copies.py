"""Copies among a folder's objects: the leak guard's search, with a stricter rule for CAD meshes.

The vertices of a simple mesh are not samples. Two cylinders of nearly equal height have nearly the
same ones, and through such pairs a whole family of parts would count as one object. So a simple
mesh is a copy of another only if their sizes and proportions agree to within rounding.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..leaks import group_copies, match_copies
from ..leaks.sketches import OBJECT, as_records
from .parsing import FileInfo

_MAX_SIMPLE_VERTICES = 4096  # distinct ones
_ROUNDING = 1e-3  # relative

Loader = Callable[[int], np.ndarray]


def find_originals(infos: Sequence[FileInfo], load: Loader) -> list[int]:
    """For each object, the lowest index among its copies and itself."""
    from scipy.spatial import KDTree

    sketches, is_simple = [info.sketch for info in infos], _are_simple_meshes(infos)
    groups = group_copies(sketches, load)
    is_strict = ~np.isin(groups, groups[~is_simple])  # in a group of simple meshes alone
    pairs = [(index, int(groups[index])) for index in np.flatnonzero(~is_strict).tolist()]
    keys = np.column_stack([groups, _dimensions(sketches)])[is_strict]
    near = KDTree(keys).query_pairs(_ROUNDING, p=np.inf, output_type="ndarray")
    return connect(len(infos), pairs + np.flatnonzero(is_strict)[near].tolist())


def has_stored_copy(infos: Sequence[FileInfo], load: Loader, stored: np.ndarray) -> np.ndarray:
    """For each object, whether one of the `stored` sketches is of a copy of it."""
    from scipy.spatial import KDTree

    sketches = [info.sketch for info in infos]
    matches, dimensions = match_copies(sketches, load, stored), _dimensions(sketches)
    is_same = KDTree(_dimensions(stored)).query(dimensions, p=np.inf)[0] <= _ROUNDING
    return (matches >= 0) & (is_same | ~_are_simple_meshes(infos))


def _are_simple_meshes(infos: Sequence[FileInfo]) -> np.ndarray:
    counts = as_records([info.sketch for info in infos], OBJECT)["count"]
    return np.array([info.is_mesh for info in infos]) & (counts <= _MAX_SIMPLE_VERTICES)


def _dimensions(sketches: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """The number of points, and the logarithm of the spread along each principal axis."""
    records = as_records(sketches, OBJECT)
    spreads = np.sqrt(np.linalg.eigvalsh(records["covariance"]).clip(min=0) + 1e-3)
    return np.column_stack([records["count"], np.log(spreads * records["radius"][:, None])])


def connect(count: int, pairs: Iterable[Sequence[int]]) -> list[int]:
    """For each of `count` nodes, the lowest node of its connected component."""
    from scipy.cluster.hierarchy import DisjointSet

    components = DisjointSet(range(count))
    for first, second in pairs:
        components.merge(first, second)
    lowest: dict[int, int] = {}
    return [lowest.setdefault(components[node], node) for node in range(count)]
