"""One batch in parts, by rank and by pass, and losses that need all of its rows at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor, distributed

from pcssl.errors import PcsslError

from .collectives import rank, world_size


@dataclass(frozen=True)
class BatchSplit:
    """Consecutive parts of `sizes` clouds. Each rank takes as many, and runs a pass for each."""

    sizes: tuple[int, ...]
    rank: int = 0
    ranks: int = 1

    @classmethod
    def even(cls, clouds: int, most: int | None = None, together: int = 1) -> "BatchSplit":
        """Parts of at `most` that many clouds, which separate no group of `together`."""
        groups = ceil(clouds / together)
        if most is not None and most < together:
            raise PcsslError(
                f"train_cfg.micro_batch_size is {most}, but the model needs at least {together}."
            )
        count = world_size() * (
            1 if most is None else ceil(groups / (most // together * world_size()))
        )
        if count > groups:
            grouped = f", in groups of {together}," if together > 1 else ""
            or_micro_batch = " or train_cfg.micro_batch_size" if count > world_size() else ""
            raise PcsslError(
                f"A batch of {clouds} clouds{grouped} cannot be split into {count} parts for "
                f"{world_size()} ranks. Start fewer ranks, or raise "
                f"train_dataloader.batch_size{or_micro_batch}."
            )
        sizes = [together * (groups // count + (part < groups % count)) for part in range(count)]
        sizes[-1] -= sum(sizes) - clouds
        return cls(tuple(sizes), rank(), world_size())

    @property
    def clouds(self) -> int:
        return sum(self.sizes)

    @property
    def passes(self) -> int:
        return len(self.sizes) // self.ranks

    def parts(self, rank: int | None = None) -> range:
        """The numbers of a rank's parts; by default this one's."""
        first = (self.rank if rank is None else rank) * self.passes
        return range(first, first + self.passes)

    def rows(self, parts: range) -> range:
        return range(sum(self.sizes[: parts.start]), sum(self.sizes[: parts.stop]))


class MissingRowsError(Exception):
    """A pass needs the rows of the other passes."""


class GradCache:
    """The state of `gather_rows` during one step.

    With several micro-batches on a rank, each first runs without gradients, and its rows are
    cached for the others' losses (Gao et al., 2021).
    """

    def __init__(self, split: BatchSplit) -> None:
        self.split = split
        self._cached_rows: list[list[Tensor]] = []  # by pass and by call
        self._whole: list[Tensor] = []  # by call
        self._part: int | None = None
        self._calls = 0

    @contextmanager
    def no_grad_pass(self) -> Iterator[None]:
        self._cached_rows.append([])
        with self.running(None), torch.no_grad():
            yield

    @contextmanager
    def running(self, part: int | None) -> Iterator[None]:
        self._part, self._calls = part, 0
        token = _GRAD_CACHE.set(self)
        try:
            yield
        finally:
            _GRAD_CACHE.reset(token)

    def gather(self, local: Tensor) -> Tensor:
        split, fixed = self.split, local.detach()
        if self._part is None:
            self._cached_rows[-1].append(fixed)
            return local
        if len(split.sizes) == 1:
            return local
        rows = split.rows(range(self._part, self._part + 1))
        if len(local) != len(rows):
            raise ValueError(f"Expected a row for each of {len(rows)} clouds, not {len(local)}.")
        if self._calls == len(self._whole):
            if split.passes > 1 and not self._cached_rows:
                raise MissingRowsError
            share = [calls[self._calls] for calls in self._cached_rows] or [fixed]
            self._whole.append(self._from_all_ranks(torch.cat(share)))
        whole = self._whole[self._calls]
        self._calls += 1
        # The parts' losses will be averaged, and each row has a gradient in only one of them.
        live = fixed + (local - fixed) * (split.clouds / len(local))
        return torch.cat([whole[: rows.start], live, whole[rows.stop :]])

    def _from_all_ranks(self, local: Tensor) -> Tensor:
        split = self.split
        if split.ranks == 1:
            return local
        counts = [len(split.rows(split.parts(other))) for other in range(split.ranks)]
        padded = local.new_zeros(max(counts), *local.shape[1:])
        padded[: len(local)] = local
        shares = [torch.empty_like(padded) for _ in counts]
        distributed.all_gather(shares, padded)
        return torch.cat([share[:count] for share, count in zip(shares, counts, strict=True)])


_GRAD_CACHE: ContextVar[GradCache | None] = ContextVar("grad_cache", default=None)


def gather_rows(local: Tensor) -> Tensor:
    """The rows of the whole batch, given `[B, ...]` of this part of it.

    A loss of all these rows then has the gradient of one large batch. `local` may not itself depend
    on gathered rows. Outside pcssl's loop, each of DDP's ranks must give equally many.
    """
    if (grad_cache := _GRAD_CACHE.get()) is not None:
        return grad_cache.gather(local)
    from mmengine.dist import get_dist_info

    part, count = get_dist_info()
    grad_cache = GradCache(BatchSplit((len(local),) * count, part, count))
    with grad_cache.running(part):
        return grad_cache.gather(local)
