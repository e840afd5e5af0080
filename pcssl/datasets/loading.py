"""Samples to batches, for training and for passes in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from pcssl.runtime.batch_split import BatchSplit
from pcssl.runtime.collectives import shard, world_size
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import derive_rng, derive_seed
from pcssl.runtime.signals import ignore_signals
from pcssl.structures import PointBatch

from .base import PointDataset, Sample

Keys = list[tuple[int, int]]


def collate(samples: Sequence[Sample]) -> PointBatch:
    """Pack samples into one batch. It serves as the `collate_fn` of a `DataLoader`."""
    clouds, ids, indices, labels, targets, fields = zip(*samples, strict=True)
    return replace(
        PointBatch.from_clouds(clouds),
        ids=ids,
        indices=indices,
        labels=None if None in labels else torch.tensor(labels),
        targets=None if any(target is None for target in targets) else _stack(targets),
        fields={name: _stack([values[name] for values in fields]) for name in fields[0]},
    )


def _stack(rows: Sequence[np.ndarray]) -> torch.Tensor:
    """Real numbers become float32. Whole numbers and booleans keep their type."""
    stacked = torch.from_numpy(np.stack(rows))
    return stacked.float() if stacked.is_floating_point() else stacked


class GlobalBatchSampler(Sampler[Keys]):
    """Shuffles by (seed, epoch) into batches, and gives each rank its rows of every batch.

    Args:
        last_split: Of a last, partial batch. Without it, the clouds that are left over are dropped.
        labels: If given, a class's share of each epoch follows the square root of its size.
    """

    def __init__(
        self,
        size: int,
        split: BatchSplit,
        seed: int,
        labels: np.ndarray | None = None,
        last_split: BatchSplit | None = None,
    ) -> None:
        self.size, self.split, self.seed, self.labels = size, split, seed, labels
        self.last_split = last_split
        self.epoch = self.done = 0

    def __len__(self) -> int:
        return self.size // self.split.clouds + (self.last_split is not None)

    def split_of(self, number: int) -> BatchSplit:
        """How the batch with that number in its epoch is shared out."""
        if self.last_split is not None and number == len(self) - 1:
            return self.last_split
        return self.split

    def __iter__(self) -> Iterator[Keys]:
        return self.keys(self.epoch, self.done)

    def keys(self, epoch: int, done: int = 0) -> Iterator[Keys]:
        """For each batch of the epoch after the first `done`, its samples' indices and seeds."""
        rng = derive_rng(self.seed, "order", epoch)
        drawn = np.arange(self.size) if self.labels is None else _evened(self.labels, rng)
        order = rng.permutation(drawn).tolist()
        for number in range(done, len(self)):
            first, split = number * self.split.clouds, self.split_of(number)
            rows = split.rows(split.parts())
            yield [
                (index, derive_seed(self.seed, "points", epoch, index))
                for index in order[first + rows.start : first + rows.stop]
            ]

    def passes(self, epoch: int, done: int) -> Iterator[Keys]:
        """The same without end, through all later epochs, and cut into each batch's passes."""
        for current in count(epoch):
            for number, keys in enumerate(self.keys(current, done), done):
                split, remaining = self.split_of(number), iter(keys)
                yield from (list(islice(remaining, split.sizes[part])) for part in split.parts())
            done = 0


def _evened(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """At least as many indices as labels, in which rare classes repeat."""
    classes, sizes = np.unique(labels, return_counts=True)
    quotas = np.ceil((len(labels) * sizes**0.5 / (sizes**0.5).sum()).round(6)).astype(int)
    return np.concatenate(
        [
            np.resize(rng.permutation(np.flatnonzero(labels == label)), quota)
            for label, quota in zip(classes, quotas, strict=True)
        ]
    )


class TrainingLoader(DataLoader[Sample]):
    """This rank's share of each batch. Further options are those of `DataLoader`.

    Args:
        batch_size: Of all ranks together. A smaller dataset is one batch.
        balance: Draw rare classes more often.
        drop_last: If false, the clouds that are left over form a last, smaller batch, provided
            that there are at least two for each rank.
        micro_batch_size, together: See `BatchSplit.even`.
    """

    def __init__(
        self,
        dataset: PointDataset,
        seed: int,
        batch_size: int,
        balance: bool = False,
        micro_batch_size: int | None = None,
        together: int = 1,
        drop_last: bool = True,
        **options: Any,
    ) -> None:
        self.split = BatchSplit.even(min(batch_size, len(dataset)), micro_batch_size, together)
        labels = dataset.labels if balance else None
        left_over, last_split = len(dataset) % self.split.clouds, None
        if not drop_last and left_over >= max(2, together) * world_size():
            last_split = BatchSplit.even(left_over, micro_batch_size, together)
        self.order = GlobalBatchSampler(len(dataset), self.split, seed, labels, last_split)
        self._restarts = options.get("persistent_workers") is False
        self._running: Any = None
        self._position: tuple[int, int] | None = None  # the epoch and batch that it gives next
        super().__init__(
            dataset,
            batch_sampler=self.order,
            collate_fn=collate,
            worker_init_fn=ignore_signals,
            **options,
        )

    def batches(self, epoch: int, done: int = 0) -> Iterator[PointBatch]:
        """Those of an epoch, but for the first `done`, which are not even read.

        Workers share the passes of a large batch, and read on into the next epoch until `close`.
        """
        self.order.epoch, self.order.done = epoch, done
        if not self.num_workers:
            yield from self
            return
        if self._position != (epoch, done) or self._restarts:
            self._start_workers(epoch, done)
        for number in range(done, len(self)):
            parts = list(islice(self._running, self.order.split_of(number).passes))
            self._position = (epoch, number + 1) if number + 1 < len(self) else (epoch + 1, 0)
            yield PointBatch.join(parts)

    def _start_workers(self, epoch: int, done: int) -> None:
        self.close()
        whole_batch = -(-self.split.passes // self.num_workers)
        loader = DataLoader(
            self.dataset,
            batch_sampler=self.order.passes(epoch, done),
            collate_fn=collate,
            worker_init_fn=ignore_signals,
            num_workers=self.num_workers,
            prefetch_factor=max(self.prefetch_factor or 0, whole_batch),
            multiprocessing_context=self.multiprocessing_context,
            timeout=self.timeout,
        )
        self._running = iter(loader)

    def close(self) -> None:
        """End the workers, which would ignore the signal that Python sends them as it exits."""
        if self._running is not None:
            self._running._shutdown_workers()
        self._running = self._position = None


def batches_of(dataset: PointDataset, indices: Sequence[int]) -> Iterator[PointBatch]:
    """Those samples as they are evaluated, a few at a time."""
    for first in range(0, len(indices), dataset.pass_size):
        yield collate([dataset[index] for index in indices[first : first + dataset.pass_size]])


def ordered_batches(dataset: PointDataset, title: str) -> Iterator[PointBatch]:
    """This rank's batches of one pass in order; `gather_shards` collects their results.

    The batches are the same for any number of ranks, and so is their rounding.
    """
    starts = shard(range(0, len(dataset), dataset.pass_size))
    for first in track(starts, title, len(starts)):
        yield from batches_of(dataset, range(len(dataset))[first : first + dataset.pass_size])
