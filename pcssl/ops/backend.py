"""Which implementation of an op runs, and on how many threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

_TORCH_ONLY = ContextVar("torch_only", default=False)
# Below this many point pairs, starting threads costs more than it saves.
_WORK_PER_THREAD = 4_000_000


@contextmanager
def use_torch_backend() -> Iterator[None]:
    """Run every op in plain PyTorch, as tracing and export need."""
    token = _TORCH_ONLY.set(True)
    try:
        yield
    finally:
        _TORCH_ONLY.reset(token)


def uses_numba(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu" and not _TORCH_ONLY.get()


def launch(kernel: Callable[..., None], clouds: int, work: int, *args: Any) -> None:
    """Run `kernel(first_cloud, end_cloud, *args)` over all clouds, on torch's thread count.

    Kernels release the GIL and share Python threads, since Numba's own pools do not survive the
    fork that starts a loader worker. In a worker, torch's thread count is one.
    """
    arrays = [a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in args]
    threads = min(torch.get_num_threads(), clouds, work // _WORK_PER_THREAD)
    if threads <= 1:
        kernel(0, clouds, *arrays)
        return
    spans = pairwise(clouds * share // threads for share in range(threads + 1))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda span: kernel(*span, *arrays), spans))
