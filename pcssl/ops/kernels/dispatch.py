"""Which implementation of an op runs, and on how many threads."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from pcssl.runtime.spill import chunks


class _State(threading.local):  # torch.compile cannot read a ContextVar
    torch_only = False


_state = _State()
# Below this many point pairs, starting threads costs more than it saves.
_WORK_PER_THREAD = 4_000_000


@contextmanager
def use_torch_backend() -> Iterator[None]:
    """Run every op in plain PyTorch, as tracing and export need."""
    before, _state.torch_only = _state.torch_only, True
    try:
        yield
    finally:
        _state.torch_only = before


def uses_kernels(tensor: Tensor) -> bool:
    """Whether to run a custom kernel: Numba on the CPU, Triton on CUDA, or a fake on meta."""
    return tensor.device.type in ("cpu", "cuda", "meta") and not _state.torch_only


def uses_numba(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu" and not _state.torch_only


def kernel_op(name: str, device: str = "cpu") -> Callable[[Callable[..., Any]], Any]:
    """Make a typed function the custom op `pcssl::name`, on that type of device.

    `torch.library.custom_op` would import torch's compiler at the first call, which takes seconds.
    """

    def define(function: Callable[..., Any]) -> Any:
        schema = torch.library.infer_schema(function, mutates_args=())
        torch.library.define(f"pcssl::{name}", schema, tags=torch.Tag.pt2_compliant_tag)
        hidden = cache(lambda: torch.compiler.disable(function))

        def run(*arguments: Any) -> Any:
            return (hidden() if "torch._dynamo" in sys.modules else function)(*arguments)

        torch.library.impl(f"pcssl::{name}", device, run)
        return getattr(torch.ops.pcssl, name).default

    return define


def launch(kernel: Callable[..., None], items: int, work: int, *args: Any) -> None:
    """Run `kernel(first, end, *args)` over all items, such as clouds, on torch's thread count.

    Kernels release the GIL and share Python threads, since Numba's own pools do not survive the
    fork that starts a loader worker. In a worker, torch's thread count is one.
    """
    arrays = [a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in args]
    threads = min(torch.get_num_threads(), items, work // _WORK_PER_THREAD)
    if threads <= 1:
        kernel(0, items, *arrays)
        return
    spans = pairwise(items * share // threads for share in range(threads + 1))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda span: kernel(*span, *arrays), spans))


def launch_by_chunks(kernel: Callable[..., None], rows: int, work: int, *args: Any) -> None:
    """`launch` over rows that may lie on disk, each of which costs so much `work`."""
    for part in chunks(rows):
        count, start = part.stop - part.start, part.start
        launch(partial(_shifted, kernel, start), count, count * work, *args)


def _shifted(kernel: Callable[..., None], start: int, first: int, end: int, *args: Any) -> None:
    kernel(start + first, start + end, *args)
