"""A sampler for using pcssl's datasets with a plain `DataLoader`."""

from collections.abc import Iterator, Sized

from torch.utils.data import Sampler

from pcssl.runtime.randomness import derive_rng, derive_seed


class SeededSampler(Sampler[tuple[int, int]]):
    """Shuffles a dataset, and has each sample's points or window drawn anew in every epoch.

    `dataset[index]` is always the same sample, as it is evaluated. This sampler asks for
    `dataset[index, seed]`, the random form for training. Each pass over it is the next epoch.

    Args:
        dataset: Any of pcssl's datasets.
        seed: With the epoch, it decides the order and all draws, for any number of workers.
    """

    def __init__(self, dataset: Sized, seed: int = 0) -> None:
        self.size, self.seed, self.epoch = len(dataset), seed, 0

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, as when resuming."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[tuple[int, int]]:
        epoch, self.epoch = self.epoch, self.epoch + 1
        for index in derive_rng(self.seed, "order", epoch).permutation(self.size).tolist():
            yield index, derive_seed(self.seed, "points", epoch, index)
