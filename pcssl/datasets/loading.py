"""Samples to batches, for training and for passes in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mmengine.dist import get_dist_info
from torch.utils.data import DataLoader, Sampler

from pcssl.errors import PcsslError
from pcssl.runtime.collectives import own_share
from pcssl.runtime.progress import track
from pcssl.runtime.randomness import derive_rng, derive_seed
from pcssl.structures import PointBatch

from .base import PointDataset, Sample

_PASS_BATCH = 64


def collate(samples: Sequence[Sample]) -> PointBatch:
    clouds, ids, places, labels = zip(*samples, strict=True)
    batch = replace(PointBatch.from_clouds(clouds), ids=ids, indices=places)
    return batch if None in labels else replace(batch, labels=torch.tensor(labels))


class GlobalBatchSampler(Sampler[list[tuple[int, int]]]):
    """Shuffles by (seed, epoch) into full batches, and gives each rank a slice of every batch.

    Args:
        labels: If given, a class's share of each epoch follows the square root of its size.
    """

    def __init__(
        self, size: int, batch_size: int, seed: int, labels: np.ndarray | None = None
    ) -> None:
        self.labels = labels
        self.rank, ranks = get_dist_info()
        if batch_size < 1 or batch_size % ranks:
            raise PcsslError(
                f"train_dataloader.batch_size ({batch_size}) counts the samples of all ranks "
                f"together. Make it a positive multiple of their number, {ranks}."
            )
        self.share = min(batch_size, size) // ranks
        if not self.share:
            raise PcsslError(f"{size} samples are too few for {ranks} ranks. Start fewer ranks.")
        self.size, self.batch_size, self.seed, self.epoch = size, self.share * ranks, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.size // self.batch_size

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        rng = derive_rng(self.seed, "order", self.epoch)
        drawn = np.arange(self.size) if self.labels is None else _evened(self.labels, rng)
        order = rng.permutation(drawn).tolist()
        for step in range(len(self)):
            first = step * self.batch_size + self.rank * self.share
            yield [
                (index, derive_seed(self.seed, "points", self.epoch, index))
                for index in order[first : first + self.share]
            ]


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


def training_loader(
    dataset: PointDataset,
    seed: int,
    batch_size: int,
    num_workers: int = 0,
    balance: bool = False,
    **options: Any,
) -> DataLoader[Sample]:
    """`balance` draws rare classes more often. Further options are those of `DataLoader`."""
    sampler = GlobalBatchSampler(
        len(dataset), batch_size, seed, dataset.labels if balance else None
    )
    return DataLoader(
        dataset, batch_sampler=sampler, collate_fn=collate, num_workers=num_workers, **options
    )


def batches_of(dataset: PointDataset, indices: Sequence[int]) -> Iterator[PointBatch]:
    """Those samples as they are evaluated, a few at a time."""
    for first in range(0, len(indices), _PASS_BATCH):
        yield collate([dataset[index] for index in indices[first : first + _PASS_BATCH]])


def ordered_batches(dataset: PointDataset, title: str) -> Iterator[PointBatch]:
    """This rank's batches of one pass in order; `join_shares` collects their results.

    The batches are the same for any number of ranks, and so is their rounding.
    """
    starts = own_share(range(0, len(dataset), _PASS_BATCH))
    for first in track(starts, title, len(starts)):
        yield from batches_of(dataset, range(len(dataset))[first : first + _PASS_BATCH])
