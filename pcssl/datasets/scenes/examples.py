"""Single points of all training scenes, for a forest to learn from."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from pcssl.runtime.randomness import derive_rng
from pcssl.structures import POINT_LABELS, PointCloud

from .base import SceneDataset

_POINTS_OF_ANY_CLASS = 30_000


class Examples(NamedTuple):
    inputs: np.ndarray  # [N, width]: of labelled points
    labels: np.ndarray  # [N]
    counts: np.ndarray  # [classes]: how many labelled points there are in all
    unsorted: np.ndarray  # [M, width]: of points that were drawn whatever their labels


class _Drawn(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray
    lots: np.ndarray  # the lowest are kept

    def joined(self, other: "_Drawn", per_class: int) -> "_Drawn":
        both = _Drawn(*map(np.concatenate, zip(self, other, strict=True)))
        rows = _lowest_of_each_class(both.lots, both.labels, per_class)
        return _Drawn(*(values[rows] for values in both))


def draw_examples(
    dataset: SceneDataset, channels: Sequence[str], per_class: int, seed: int
) -> Examples:
    """A scan's part in a class follows the root of its count, so that a large one does not rule."""
    rng, counts = derive_rng("examples", seed), np.zeros(len(dataset.classes), np.int64)
    labelled: _Drawn | None = None
    unsorted: _Drawn | None = None
    for clouds in _by_scan(dataset):
        of_scan, scan_counts = None, np.zeros_like(counts)
        for cloud in clouds:
            labels, lots = cloud.fields[POINT_LABELS], rng.exponential(size=len(cloud))
            rows = np.flatnonzero(labels >= 0)
            scan_counts += np.bincount(labels[rows], minlength=len(counts))
            rows = rows[_lowest_of_each_class(lots[rows], labels[rows], per_class)]
            drawn = _Drawn(_inputs(cloud, channels, rows), labels[rows], lots[rows])
            of_scan = of_scan.joined(drawn, per_class) if of_scan else drawn
            is_full = unsorted is not None and len(unsorted.lots) >= _POINTS_OF_ANY_CLASS
            rows = np.flatnonzero(lots < (unsorted.lots.max() if unsorted and is_full else np.inf))
            drawn = _Drawn(_inputs(cloud, channels, rows), np.zeros_like(rows), lots[rows])
            unsorted = unsorted.joined(drawn, _POINTS_OF_ANY_CLASS) if unsorted else drawn
        assert of_scan is not None
        of_scan = of_scan._replace(lots=of_scan.lots * np.sqrt(scan_counts[of_scan.labels]))
        labelled = labelled.joined(of_scan, per_class) if labelled else of_scan
        counts += scan_counts
    assert labelled is not None and unsorted is not None
    return Examples(labelled.inputs, labelled.labels, counts, unsorted.inputs)


def _by_scan(dataset: SceneDataset) -> Iterator[Iterator[PointCloud]]:
    """For each scan, its prepared pieces without their margins."""
    rows, firsts = np.unique(dataset.rows, return_index=True)
    pairs = zip(rows.tolist(), firsts.tolist(), strict=True)
    for _, of_scan in groupby(pairs, lambda pair: dataset.source(pair[0])):
        yield (dataset.without_margin(index) for _, index in of_scan)


def _inputs(cloud: PointCloud, channels: Sequence[str], rows: np.ndarray) -> np.ndarray:
    return np.column_stack([cloud.fields[name][rows] for name in channels]).astype(np.float32)


def _lowest_of_each_class(lots: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    order = np.lexsort((lots, labels))
    places = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return order[places < count]
