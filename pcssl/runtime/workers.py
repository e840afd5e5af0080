"""Work that is spread over the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing import parent_process
from typing import TypeVar

import torch
from joblib import Parallel, cpu_count, delayed
from mmengine.dist import is_distributed

T = TypeVar("T")
R = TypeVar("R")

# Each worker takes seconds to start, and holds a whole file.
_MOST_WORKERS = 8
_ITEMS_AT_ONCE = 256


def ordered_map(function: Callable[[T], R], items: Sequence[T], spread: bool) -> Iterator[R]:
    """The results in order, only a few of which are ever held. `spread` uses processes."""
    # torchrun gives each rank one thread, but the other ranks are waiting for this one.
    cores = cpu_count() if is_distributed() else torch.get_num_threads()
    workers = min(cores, _MOST_WORKERS, len(items))
    if not spread or workers < 2:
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
    threads, started = min(cores, most), deque[Future[R]]()

    def start_thread() -> None:
        torch.get_num_threads()  # or a thread's first op would reset the count
        torch.set_num_threads(cores // threads)

    try:
        with ThreadPoolExecutor(threads, initializer=start_thread) as pool:
            for item in items:
                started.append(pool.submit(function, item))
                if len(started) > threads:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
    finally:
        torch.set_num_threads(cores)  # which is also the count that new threads get
