"""Random draws that depend on what they concern, never on what was drawn before."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .devices import send
from .seeds import derive_seed as derive_seed


def derive_rng(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))


def seed_torch(seed: int, device: torch.device) -> None:
    """`torch.manual_seed`, without the stack trace that it formats for each unused back end."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def torch_seed(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator, which initialises weights, and restore it afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class BatchGenerator:
    """One random stream for each sample of a batch, and one, `shared`, for the batch as a whole.

    A sample's draws do not depend on its companions, so neither do they on the number of ranks.
    Every method returns `[B, *shape]` on `device`.
    """

    def __init__(
        self,
        seed: int,
        samples: Sequence[int],
        epoch: int = 0,
        step: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        self.samples = [derive_rng(seed, "sample", epoch, sample) for sample in samples]
        self.shared = derive_rng(seed, "batch", step)
        self.device = device

    def on_host(self) -> "BatchGenerator":
        """The same streams, for draws that Python reads or that index tensors on the CPU."""
        twin = copy(self)
        twin.device = "cpu"
        return twin

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        draws = np.array([rng.random(shape) for rng in self.samples])
        return send((low + (high - low) * draws).astype(np.float32), self.device)

    def normal(self, *shape: int) -> Tensor:
        return self._stack([rng.standard_normal(shape, np.float32) for rng in self.samples])

    def integers(self, low: int, high: int | Sequence[int]) -> Tensor:
        """`[B]` from `low` to below `high`, which may differ by sample."""
        limits = np.broadcast_to(high, len(self.samples)).tolist()
        return self._stack(
            [rng.integers(low, limit) for rng, limit in zip(self.samples, limits, strict=True)]
        )

    def per_point(self, sizes: Sequence[int]) -> Tensor:
        """`[sum(sizes)]`, uniform from 0 to 1, packed like a `PointBatch`."""
        draws = [
            rng.random(size, np.float32) for rng, size in zip(self.samples, sizes, strict=True)
        ]
        return send(np.concatenate(draws), self.device)

    def normal_per_point(self, sizes: Sequence[int], width: int) -> Tensor:
        """`[sum(sizes), width]`, packed likewise."""
        draws = [
            rng.standard_normal((size, width), np.float32)
            for rng, size in zip(self.samples, sizes, strict=True)
        ]
        return send(np.concatenate(draws), self.device)

    def shuffled_rows(self, sizes: Sequence[int]) -> Tensor:
        """`[sum(sizes)]`: the rows of a packed batch, in a random order within each cloud."""
        firsts = accumulate(sizes, initial=0)
        draws = [
            first + rng.permutation(size)
            for rng, size, first in zip(self.samples, sizes, firsts, strict=False)
        ]
        return send(np.concatenate(draws), self.device)

    def _stack(self, draws: Sequence[ArrayLike]) -> Tensor:
        return send(np.array(draws), self.device)
