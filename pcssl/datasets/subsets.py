"""Seeded choices among a dataset's samples."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from pcssl.errors import PcsslError, require_count
from pcssl.runtime.randomness import derive_rng

from .base import PointDataset

D = TypeVar("D", bound=PointDataset)


def limited(dataset: D, limit: int) -> D:
    """At most `limit` samples, drawn once and for all."""
    require_count("A dataset's limit", limit)
    return dataset.subset(np.sort(derive_rng("limit").permutation(len(dataset))[:limit]))


def stratified_fraction(dataset: PointDataset, fraction: float, seed: int) -> PointDataset:
    """That share of each class, and at least one of it. A larger fraction contains a smaller."""
    if not isinstance(fraction, int | float) or not 0 < fraction <= 1:
        raise PcsslError(
            f"label_fraction must be above 0 and at most 1, such as 0.05, not {fraction!r}."
        )
    labels = np.zeros(len(dataset)) if dataset.labels is None else dataset.labels
    rng, kept = derive_rng("fraction", seed), []
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        kept.append(members[: max(1, round(fraction * len(members)))])
    return dataset.subset(np.sort(np.concatenate(kept)))


def most_of_each_class(dataset: D, count: int) -> D:
    """At most `count` samples of each class, drawn once and for all."""
    assert dataset.labels is not None
    order = derive_rng("each class").permutation(len(dataset))
    kept = [order[dataset.labels[order] == label][:count] for label in np.unique(dataset.labels)]
    return dataset.subset(np.sort(np.concatenate(kept)))


def cross_validation_folds(dataset: PointDataset, count: int = 5) -> list[np.ndarray]:
    """Up to `count` disjoint sets of indices to hold out in turn, with each class spread evenly.

    A group stays in one fold. A fold never takes a class's last samples, so some may be in none.
    """
    assert dataset.labels is not None
    groups = np.unique(dataset.fold_keys(), return_inverse=True)[1]
    members = np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum()[:-1])
    drawn = [members[number] for number in derive_rng("folds").permutation(len(members))]
    totals = np.bincount(dataset.labels)
    held = np.zeros((count, len(totals)), int)
    folds: list[list[int]] = [[] for _ in range(count)]
    for indices in sorted(drawn, key=len, reverse=True):
        added = np.bincount(dataset.labels[indices], minlength=len(totals))
        fold = np.lexsort((held.sum(axis=1), held @ (added / totals.clip(min=1))))[0]
        if (held[fold] + added < totals)[added > 0].all():
            held[fold] += added
            folds[fold] += indices.tolist()
    return [np.sort(fold) for fold in folds if fold]


@dataclass(frozen=True)
class Episode:
    """`ways` classes, each with `shots` to learn from and `queries` to score."""

    ways: int
    shots: int
    queries: int = 20
    fold: int = 0

    def draw(
        self, support: PointDataset, query: PointDataset, seed: int
    ) -> tuple[PointDataset, PointDataset]:
        """Its part of each pool. Classes depend on `ways` and `fold`, so more shots only add."""
        classes = np.unique(support.class_names()).tolist()
        if not isinstance(self.ways, int) or not 2 <= self.ways <= len(classes):
            raise PcsslError(
                f"dataset.episode.ways is {self.ways!r}, and the data has {len(classes)} classes. "
                "Choose from 2 to that many."
            )
        rng = derive_rng("episode", seed, self.ways, self.fold)
        chosen = sorted(rng.choice(classes, self.ways, replace=False).tolist())

        def part(pool: PointDataset, setting: str, count: int) -> PointDataset:
            names = pool.class_names()
            members = {name: np.flatnonzero(names == name) for name in classes}
            # Every class is checked, so that whether a config works does not depend on the seed.
            smallest = min(classes, key=lambda name: len(members[name]))
            if not isinstance(count, int) or not 1 <= count <= len(members[smallest]):
                raise PcsslError(
                    f"dataset.episode.{setting} is {count!r}, but the class {smallest!r} has "
                    f"{len(members[smallest])} samples in the {pool.split} split. Choose from 1 to "
                    "that many."
                )
            drawn = pool.subset(
                np.concatenate([rng.permutation(members[name])[:count] for name in chosen])
            )
            drawn.classes, drawn.labels = chosen, np.arange(self.ways).repeat(count)
            drawn.parts = pool.parts and [pool.parts[pool.classes.index(name)] for name in chosen]
            return drawn

        return part(support, "shots", self.shots), part(query, "queries", self.queries)


def count_shared(test: PointDataset, *others: PointDataset) -> int:
    """How many of `test`'s clouds hold the very points of a cloud in one of the `others`."""
    seen = {digest for other in others for digest in other.digests()}
    return sum(digest in seen for digest in test.digests())
