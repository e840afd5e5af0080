"""Cooperation between ranks. Everything here also works in a single process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from pcssl.errors import PcsslError

T = TypeVar("T")

_OBJECT_GROUP: ContextVar[Any] = ContextVar("object_group", default=None)


@contextmanager
def cooperating(group: Any) -> Iterator[None]:
    """Send objects through this gloo group, whose timeout outlasts slow work. None: work alone."""
    token = _OBJECT_GROUP.set(group)
    try:
        yield
    finally:
        _OBJECT_GROUP.reset(token)


def rank() -> int:
    return 0 if _OBJECT_GROUP.get() is None else distributed.get_rank()


def world_size() -> int:
    return 1 if _OBJECT_GROUP.get() is None else distributed.get_world_size()


def on_main(work: Callable[[], T]) -> T:
    """Run `work` on rank 0, as if it were alone. Every rank gets its result, or its error."""
    if world_size() == 1:
        return work()
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            with cooperating(None):
                outcome = [work()]
        except (PcsslError, OSError) as error:
            outcome = [error]
    distributed.broadcast_object_list(outcome, src=0, group=_OBJECT_GROUP.get())
    if isinstance(outcome[0], PcsslError | OSError):
        raise outcome[0]
    return outcome[0]


def all_gather_object(local: T) -> list[T]:
    """Every rank's value, in the order of the ranks."""
    if world_size() == 1:
        return [local]
    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, local, group=_OBJECT_GROUP.get())
    return values


def on_any(flags: Sequence[bool]) -> list[bool]:
    """For each flag, whether some rank has set it. This runs on the host, not on a GPU."""
    if world_size() == 1:
        return list(flags)
    counts = torch.tensor(flags, dtype=torch.int32)
    distributed.all_reduce(counts, group=_OBJECT_GROUP.get())
    return counts.bool().tolist()


def barrier() -> None:
    """After work of unequal length, and before collectives on tensors, which time out sooner."""
    all_gather_object(None)


def shard(items: Sequence[T]) -> Sequence[T]:
    """This rank's part of `items`."""
    return items[rank() :: world_size()]


def gather_shards(local: Sequence[T]) -> list[T]:
    """Undo `shard`: every rank's results, in the order of the items."""
    shares, count = all_gather_object(list(local)), world_size()
    return [shares[index % count][index // count] for index in range(sum(map(len, shares)))]


def all_reduce_sum(local: Tensor) -> Tensor:
    """The sum over the ranks, with its gradient."""
    return local if world_size() == 1 else _Sum.apply(local)


def moments(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and variance of `[N, C]` rows over all ranks, with gradients, and their count."""
    sums = all_reduce_sum(torch.cat([rows.sum(dim=0), rows.new_full((1,), len(rows))]))
    count = sums[-1].detach()
    mean = sums[:-1] / count
    return mean, all_reduce_sum((rows - mean).square().sum(dim=0)) / count, count


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        total = local.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)
