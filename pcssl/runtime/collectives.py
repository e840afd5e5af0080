"""Cooperation between ranks. Everything here also works in a single process."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from mmengine import dist
from torch import Tensor

from pcssl.errors import PcsslError

T = TypeVar("T")

# Long enough for the other ranks to wait while rank 0 fits a probe.
_TIMEOUT = timedelta(hours=2)


@contextmanager
def process_group(launcher: str) -> Iterator[None]:
    """Join the ranks that torchrun started: over NCCL with GPUs, else over gloo."""
    if dist.is_distributed() or (launcher == "none" and int(os.environ.get("WORLD_SIZE", 1)) == 1):
        yield
        return
    if "RANK" not in os.environ:
        raise PcsslError("--launcher pytorch needs ranks. Start the command with torchrun.")
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group(
        "nccl" if torch.cuda.is_available() else "gloo", timeout=_TIMEOUT
    )
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


def on_main(work: Callable[[], T]) -> T:
    """Run `work` on rank 0. Every rank gets its result, or its `PcsslError`."""
    if dist.get_world_size() == 1:
        return work()
    outcome: list[Any] = [None]
    if dist.is_main_process():
        try:
            outcome = [work()]
        except PcsslError as error:
            outcome = [error]
    torch.distributed.broadcast_object_list(outcome)
    if isinstance(outcome[0], PcsslError):
        raise outcome[0]
    return outcome[0]


def own_share(items: Sequence[T]) -> Sequence[T]:
    """This rank's part of `items`."""
    return items[dist.get_rank() :: dist.get_world_size()]


def join_shares(own: Sequence[T]) -> list[T]:
    """Undo `own_share`: every rank's results, in the order of the items."""
    ranks = dist.get_world_size()
    if ranks == 1:
        return list(own)
    shares: list[Any] = [None] * ranks
    torch.distributed.all_gather_object(shares, list(own))
    return [shares[index % ranks][index // ranks] for index in range(sum(map(len, shares)))]


def gather_rows(own: Tensor) -> Tensor:
    """Every rank's equally many rows, in the order of the ranks.

    The gradient that any rank's loss gives a row returns to the rank that made it.
    """
    return own if dist.get_world_size() == 1 else _GatherRows.apply(own)


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor) -> Tensor:
        parts = [own.new_empty(own.shape) for _ in range(dist.get_world_size())]
        torch.distributed.all_gather(parts, own.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        total = gradient.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total)
        return total.chunk(dist.get_world_size())[dist.get_rank()]
