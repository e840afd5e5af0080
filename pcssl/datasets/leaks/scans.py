"""Finding scans that share surface points, and the points that they share."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .objects import find_candidates
from .sketches import DIRECTIONS, SCAN, SCAN_PROBES, Loader, Sketches, as_records, distinct_points

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_EVIDENCE = 20.0  # Minus the logarithm of the probability of a coincidence.
_NEAREST_BOXES, _LEAST_PROBES = 16, 3
_MAP_COORDINATES = 1e4  # No room or sweep lies this far from its own origin.


class Overlap(NamedTuple):
    """Two scans that share surface.

    Attributes:
        first, second: The scans' indices.
        first_share, second_share: The share of each scan's points that lie on the other's
            surface, estimated from a sample.
        moved: One is a turned, shifted or rescaled copy of the whole other, and both shares are 1.
    """

    first: int
    second: int
    first_share: float
    second_share: float
    moved: bool = False


def find_overlaps(sketches: Sketches, load: Loader) -> list[Overlap]:
    """The pairs of scans that share surface, each once, with `first < second`.

    Args:
        sketches: One result of `sketch_scan` for each file.
        load: Returns the points of the file with this index.
    """
    overlaps: dict[tuple[int, int], Overlap] = {}
    for overlap in _search(as_records(sketches, SCAN), load, None):
        first, second, first_share, second_share, moved = overlap
        if first < second:
            overlaps[first, second] = overlap
        elif (second, first) in overlaps:  # Each search measures the other scan's share best.
            overlaps[second, first] = overlaps[second, first]._replace(first_share=second_share)
        else:
            overlaps[second, first] = Overlap(second, first, second_share, first_share, moved)
    return sorted(overlaps.values())


def match_overlaps(sketches: Sketches, load: Loader, stored: Sketches) -> list[Overlap]:
    """The overlaps of scans (`first`) with stored sketches (`second`), whose files are not needed.

    Args:
        sketches: One result of `sketch_scan` for each file.
        load: Returns the points of the file with this index.
        stored: Sketches of other scans.
    """
    return sorted(_search(as_records(sketches, SCAN), load, as_records(stored, SCAN)))


def shared_mask(points: np.ndarray, other: np.ndarray, overlap: Overlap) -> np.ndarray:
    """Which of a scan's `[N, 3]` points lie on the surface of a scan that overlaps it.

    Args:
        points: Either scan of the overlap.
        other: The other scan's `[M, 3]` points or, if its file is gone, its sketch. A sketch
            gives a coarser mask, which errs towards sharing.
        overlap: What `find_overlaps` or `match_overlaps` found for the two.
    """
    if overlap.moved:
        return np.ones(len(points), dtype=bool)
    if other.ndim == 1:
        return _within_sketch(points, as_records([other], SCAN)[0])
    return _on_surface(points, _tree(distinct_points(other)))


def _search(records: np.ndarray, load: Loader, stored: np.ndarray | None) -> Iterator[Overlap]:
    from .verification import Target  # Numba is slow to import.

    others = records if stored is None else stored
    if not len(records) or not len(others):
        return
    copies = find_candidates(records["whole"], None if stored is None else stored["whole"])
    probes = [_probes(other) for other in others]
    owners = np.repeat(np.arange(len(others)), [len(rows) for rows in probes])
    probe_tree = _tree(np.concatenate(probes))
    for index, record in enumerate(records):
        low, high = record["low"], record["high"]
        touching = np.flatnonzero(((others["low"] <= high) & (others["high"] >= low)).all(axis=1))
        if stored is None:
            touching = touching[touching != index]
        inside = (_probes_inside(record, others[other]) for other in touching)
        if index not in copies and all(len(rows) < _LEAST_PROBES for rows in inside):
            continue  # as for tiles side by side
        points = distinct_points(load(index))
        tree = _tree(points)
        if len(touching) > _NEAREST_BOXES and not _is_georeferenced(record):
            # Rooms and sweeps all touch. Keep the most similar boxes, and owners of exact hits.
            gaps = np.abs(others["low"][touching] - low) + np.abs(others["high"][touching] - high)
            similar = touching[np.argsort(gaps.sum(axis=1))[:_NEAREST_BOXES]]
            hits = np.bincount(owners[_probes_hit(tree, probe_tree)], minlength=len(others))
            often = touching[hits[touching] >= 3 + 2 * np.median(hits[touching])]
            touching = np.union1d(similar, often)
        sharing = [int(i) for i in touching if _shares_surface(tree, record, others[i])]
        for other in sharing:
            share = _within_sketch(_probes(record), others[other]).mean()
            yield Overlap(
                index, other, float(share), float(_on_surface(probes[other], tree).mean())
            )
        candidates = [pair for pair in copies.get(index, []) if pair[0] not in sharing]
        if candidates:
            for other in Target(points, record["whole"]).copies_among(others["whole"], candidates):
                yield Overlap(index, other, 1.0, 1.0, moved=True)


def _tree(points: np.ndarray) -> "KDTree":
    from scipy.spatial import KDTree

    return KDTree(points, leafsize=32, balanced_tree=False, compact_nodes=False)


def _probes(record: np.void) -> np.ndarray:
    whole = record["whole"]
    return record["probes"][: min(whole["count"], SCAN_PROBES)] + whole["center"]


def _probes_inside(record: np.void, other: np.void) -> np.ndarray:
    probes = _probes(other)
    return probes[_inside(probes, record, 1e-4 * record["whole"]["radius"])]


def _is_georeferenced(record: np.void) -> bool:
    return bool(
        np.abs(record["whole"]["center"]).max()
        > max(_MAP_COORDINATES, 20 * record["whole"]["radius"])
    )


def _inside(points: np.ndarray, record: np.void, margin: float = 0.0) -> np.ndarray:
    return ((points >= record["low"] - margin) & (points <= record["high"] + margin)).all(axis=1)


def _probes_hit(tree: "KDTree", probe_tree: "KDTree") -> np.ndarray:
    """The rows of the probes that lie within a tenth of the scan's spacing of one of its points."""
    spacing = np.median(tree.query(tree.data[:: tree.n // 256 + 1], 2)[0][:, 1])
    pairs = tree.sparse_distance_matrix(probe_tree, 0.1 * spacing, output_type="ndarray")
    return np.unique(pairs["j"])


def _shares_surface(tree: "KDTree", record: np.void, other: np.void) -> bool:
    """Whether the probes of `other` coincide with the scan's points, or lie on it on a map."""
    from .coincidence import evidence

    probes = _probes_inside(record, other)
    if len(probes) < _LEAST_PROBES or tree.n < 3:
        return False
    distances, rows = tree.query(probes, 2)
    ratios = distances[:, 0] / distances[:, 1]
    steps = tree.data[rows[:, 0]] - tree.data[rows[:, 1]]
    distances, _ = tree.query(probes + steps, 2)
    if evidence(ratios, distances[:, 0] / distances[:, 1]) > _EVIDENCE:
        return True
    if not _is_georeferenced(record) or len(probes) < 6 or tree.n < 16:
        return False
    # Map coordinates name one place, so two flight strips share surface without sharing points.
    probes = probes[_surrounded(probes[:, :2], tree.data[:, :2])]
    if len(probes) < 6 or (misses := 1 - _on_surface(probes, tree).mean()) >= 0.15:
        return False
    # Any two sparse scans with a floor agree nearly as well, and as well after a step aside.
    aside = probes + 0.1 * record["whole"]["radius"] * np.array([1, 1, 0])
    aside = aside[_surrounded(aside[:, :2], tree.data[:, :2])]
    return misses < 0.05 or (len(aside) > 0 and 3 * misses < 1 - _on_surface(aside, tree).mean())


def _surrounded(probes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """In plan, whether each probe has points on all sides, as none beyond a scan's edge has."""
    offsets = points[_tree(points).query(probes, 16)[1]] - probes[:, None]
    angles = np.sort(np.arctan2(offsets[..., 1], offsets[..., 0]), axis=1)
    return np.diff(angles, append=angles[:, :1] + 2 * np.pi).max(axis=1) < 0.8 * np.pi


def _on_surface(points: np.ndarray, tree: "KDTree") -> np.ndarray:
    """Whether each point is as near to the tree's nearest point as that is to its neighbors."""
    mask = np.zeros(len(points), dtype=bool)
    neighbors = min(7, tree.n)
    sample = tree.data[:: tree.n // 256 + 1]
    spacings = tree.query(sample, [neighbors])[0]
    # The bound keeps a stray point, whose neighbors are far away, from claiming all around it.
    distances, rows = tree.query(
        points, distance_upper_bound=2 * np.quantile(spacings, 0.99) + 1e-9
    )
    mask[distances <= 0.1 * np.median(spacings)] = True
    unsure = np.isfinite(distances) & ~mask
    nearest, inverse = np.unique(rows[unsure], return_inverse=True)
    mask[unsure] = distances[unsure] <= tree.query(tree.data[nearest], [neighbors])[0][inverse, 0]
    return mask


def _within_sketch(points: np.ndarray, record: np.void) -> np.ndarray:
    """Whether each point is inside the sketched scan's box and outline."""
    whole = record["whole"]
    mask = _inside(points, record, 2e-3 * whole["radius"])
    local = (points - whole["center"]) / whole["radius"]
    strays = np.linalg.norm(local, axis=1) >= 8  # The outline leaves these out.
    for direction, support in zip(DIRECTIONS, whole["support"], strict=True):
        mask &= strays | (local @ direction <= support + 0.02)
    return mask
