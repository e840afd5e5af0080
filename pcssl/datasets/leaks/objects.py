"""Finding copies among objects: candidates from two k-d trees, then a check of their points."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from .sketches import DIRECTIONS, OBJECT, Loader, Sketches, as_records

# The number of neighbours that are checked for each kind of copy. See `Target.copies_among`.
_NEIGHBORS = {"in place": 16, "moved": 8, "sibling": 3}

# For each cloud to load, the sketches to look for in it, and as which kind of copy.
Candidates = dict[int, list[tuple[int, str]]]


def group_copies(sketches: Sketches, load: Loader) -> np.ndarray:
    """For each object, the lowest index among its copies, and their copies in turn.

    Args:
        sketches: One result of `sketch_object` for each file.
        load: Returns the points of the file with this index.
    """
    from scipy.cluster.hierarchy import DisjointSet

    records = as_records(sketches, OBJECT)
    groups = DisjointSet(range(len(records)))
    # Files with the same bytes need no search, and would crowd other candidates out.
    firsts: dict[bytes, int] = {}
    for index, record in enumerate(records):
        groups.merge(index, firsts.setdefault(record.tobytes(), index))
    unique = list(firsts.values())
    for first, second in copy_pairs(records[unique], lambda index: load(unique[index])):
        groups.merge(unique[first], unique[second])
    lowest = np.empty(len(records), dtype=np.int64)
    for members in groups.subsets():
        lowest[list(members)] = min(members)
    return lowest


def match_copies(sketches: Sketches, load: Loader, stored: Sketches) -> np.ndarray:
    """For each object, the index of a stored sketch of which it is a copy, or -1.

    Args:
        sketches: One result of `sketch_object` for each file.
        load: Returns the points of the file with this index.
        stored: Sketches of other objects, whose files are not needed.
    """
    records, others = as_records(sketches, OBJECT), as_records(stored, OBJECT)
    indices = {record.tobytes(): index for index, record in enumerate(others)}
    matches = np.array([indices.get(record.tobytes(), -1) for record in records], dtype=np.int64)
    rest = np.flatnonzero(matches < 0)
    for index, other in copy_pairs(records[rest], lambda index: load(int(rest[index])), others):
        matches[rest[index]] = other
    return matches


def copy_pairs(
    records: np.ndarray, load: Loader, stored: np.ndarray | None = None
) -> Iterator[tuple[int, int]]:
    """Pairs of copies among `records`, or of one of `records` and one of `stored`."""
    from .verification import Target  # Numba is slow to import.

    others = records if stored is None else stored
    for index, candidates in sorted(find_candidates(records, stored).items()):
        target = Target(load(index), records[index])
        for other in target.copies_among(others, candidates):
            yield index, other


def find_candidates(records: np.ndarray, stored: np.ndarray | None) -> Candidates:
    """The pairs whose outlines in place, or whose invariant descriptors, are nearest."""
    from .verification import independent_error, sampling_error

    others = records if stored is None else stored
    candidates: Candidates = defaultdict(list)
    if not len(records) or not len(others):
        return candidates
    for kind, count in _NEIGHBORS.items():
        if kind != "in place":
            keys, other_keys = records["descriptor"], others["descriptor"]
        else:
            keys, other_keys = _outlines(records), _outlines(others)
        first, second = _nearest(keys, other_keys, count + (stored is None))
        if stored is None:
            # The probes of the smaller cloud are all in the larger one, so that one is loaded.
            counts = records["count"]
            swap = (counts[first] < counts[second]) | (
                (counts[first] == counts[second]) & (first < second)
            )
            pairs = np.where(swap, [second, first], [first, second])[:, first != second]
            first, second = np.unique(pairs, axis=1)
        counts, other_counts = records["count"][first], others["count"][second]
        gaps = np.linalg.norm(keys[first] - other_keys[second], axis=1)
        if kind == "sibling":
            limits = 1.4 * independent_error(counts, other_counts)
        elif kind == "moved":
            thinned = np.abs(np.log(counts / other_counts)) > 0.02
            limits = 2 * sampling_error(counts, other_counts) + np.where(thinned, 0.1, 0.02)
        else:
            limits = 4 * records["radius"][first]
        for index, other in zip(first[gaps < limits], second[gaps < limits], strict=True):
            candidates[int(index)].append((int(other), kind))
    return candidates


def _outlines(records: np.ndarray) -> np.ndarray:
    return records["center"] @ DIRECTIONS.T + records["support"] * records["radius"][:, None]


def _nearest(keys: np.ndarray, among: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    from scipy.spatial import KDTree

    count = min(count, len(among))
    _, neighbors = KDTree(among).query(keys, count, eps=1.0)
    return np.repeat(np.arange(len(keys)), count), neighbors.ravel()
