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
