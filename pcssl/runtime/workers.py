"""Work that is spread over the cores."""

import os
import signal
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import contextmanager
from multiprocessing import get_context, parent_process
from threading import Thread
from typing import Any, TypeVar

import psutil
import torch

from pcssl.errors import PcsslError

T = TypeVar("T")
R = TypeVar("R")

# Each worker takes seconds to start, and holds a whole file.
_MOST_WORKERS = 8
_ITEMS_AT_ONCE = 256


def ordered_map(function: Callable[[T], R], items: Sequence[T], spread: bool) -> Iterator[R]:
    """The results in order, only a few of which are ever held. `spread` uses processes."""
    if not spread:
        yield from map(function, items)
        return
    from joblib import Parallel, cpu_count, delayed
    from mmengine.dist import is_distributed

    # torchrun gives each rank one thread, but the other ranks are waiting for this one.
    cores = cpu_count() if is_distributed() else torch.get_num_threads()
    workers = min(cores, _MOST_WORKERS, len(items))
    if workers < 2:
        yield from map(function, items)
        return
    # joblib's own generator would run ahead of a slow reader without bound.
    with Parallel(workers, max_nbytes=None) as parallel:
        for first in range(0, len(items), _ITEMS_AT_ONCE):
            yield from parallel(map(delayed(function), items[first : first + _ITEMS_AT_ONCE]))


def may_start_threads() -> bool:
    """For a library whose pool of threads would not survive the fork that starts a worker."""
    return torch.get_num_threads() > 1 and parent_process() is None


def in_threads(
    function: Callable[[T], R], items: Iterable[T], most: int = _MOST_WORKERS
) -> Iterator[R]:
    """The results in order, of work that releases the GIL. At most `most` threads share the cores.

    Meanwhile the caller's own thread gets the next item.
    """
    if (cores := torch.get_num_threads()) == 1:
        yield from map(function, items)
        return
    threads = min(cores, most)

    def start_thread() -> None:
        torch.get_num_threads()  # or a thread's first op would reset the count
        torch.set_num_threads(cores // threads)

    try:
        with ThreadPoolExecutor(threads, initializer=start_thread) as pool:
            yield from _in_order(pool, function, items, threads)
    finally:
        torch.set_num_threads(cores)  # which is also the count that new threads get


@contextmanager
def one_thread() -> Iterator[None]:
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(cores)


def in_forks(
    function: Callable[[T], R], items: Sequence[T], memory: int
) -> Generator[R, None, None]:
    """The results in order, from a copy of this process on each core. Only Linux forks safely.

    Args:
        memory: The bytes that one item may need, which limits the number of copies.
    """
    yield from map(function, items[:1])  # so that the copies inherit the loaded kernels
    room = psutil.virtual_memory().available // memory
    workers = min(torch.get_num_threads(), len(items) - 1, room)
    if workers < 2 or sys.platform != "linux" or parent_process() is not None:
        yield from map(function, items[1:])
        return
    pool = ProcessPoolExecutor(workers, get_context("fork"), _start_fork, (function,))
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pool.submit(int)  # Python warns of OpenMP's idle threads, which no copy will use
        yield from _in_order(pool, _run_in_fork, items[1:], 4 * workers)
    except BrokenExecutor as error:
        raise PcsslError(
            "A worker was killed, perhaps for lack of memory. Run the command again with "
            "OMP_NUM_THREADS=1; it goes on where it stopped."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


_forked: list[Callable[[Any], Any]] = []


def _start_fork(function: Callable[[Any], Any]) -> None:
    def end_with_parent() -> None:
        parent = parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    _forked.append(function)
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()


def _run_in_fork(item: Any) -> Any:
    return _forked[0](item)


def _in_order(
    pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int
) -> Iterator[R]:
    started = deque[Future[R]]()
    for item in items:
        started.append(pool.submit(function, item))
        if len(started) > ahead:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()
