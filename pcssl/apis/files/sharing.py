"""Sharing a command's files among ranks and cores, without those that are finished."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import wraps
from itertools import chain
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from pcssl.errors import PcsslError
from pcssl.io import las
from pcssl.runtime.collectives import all_gather_object, cooperating, shard, world_size
from pcssl.runtime.launching import process_group
from pcssl.runtime.progress import Progress, logger
from pcssl.runtime.workers import in_forks

from .inputs import naming
from .journal import Journal

T = TypeVar("T")
P = ParamSpec("P")

# A larger scan has all cores to itself, since several of them would fill the memory.
_MOST_POINTS_IN_WORKER, _LEAST_BYTES_A_POINT = 1_500_000, 12
_MEMORY_FOR_SCAN, _MEMORY_FOR_OBJECTS = 1500 << 20, 300 << 20


def among_ranks(command: Callable[P, T]) -> Callable[P, T]:
    """Run a command in the process group of its `launcher`, or without one alone."""

    @wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        launcher = kwargs.get("launcher")
        with cooperating(None) if launcher is None else process_group(str(launcher)):
            return command(*args, **kwargs)

    return run


class Failure(str):
    """The message of an error, as a value that a worker can return."""


def attempt(function: Callable[..., T], *arguments: Any) -> T | Failure:
    try:
        return function(*arguments)
    except (PcsslError, OSError) as error:
        return Failure(error)


@dataclass(frozen=True)
class Resuming(Generic[T]):
    """How results are kept in a journal.

    Args:
        record: From a result to what JSON can hold.
        restore: From a path and its record to the result, or to None if it must be made again.
    """

    journal: Journal
    record: Callable[[T], Any]
    restore: Callable[[str, Any], T | None]


def map_batches(
    work: Callable[[Sequence[str]], Any],
    paths: Sequence[str],
    bad: dict[str, str],
    *,
    size: int = 1,
    in_workers: bool = False,
    then: Callable[[Any], Sequence[Any]] = lambda results: results,
    resuming: Resuming[Any] | None = None,
) -> dict[str, Any]:
    """Each good file's result, in order, on every rank. The others' problems go into `bad`.

    Args:
        work: From `size` files or fewer to a result or a `Failure` for each.
        in_workers: Whether `work` may run in copies of this process, whose changes are lost.
        then: A last step of `work`, which runs in this process, as one on a GPU must.
    """
    results = _restored(paths, resuming) if resuming else {}
    mine = shard([path for path in paths if path not in results])
    small, large = list[str](), list[str]()
    for path in mine:
        (small if in_workers and _is_small(path) else large).append(path)
    first, second = (
        [some[n : n + size] for n in range(0, len(some), size)] for some in (small, large)
    )
    memory = _MEMORY_FOR_SCAN if size == 1 else _MEMORY_FOR_OBJECTS
    new: dict[str, Any] = {}
    with (
        closing(Progress("files", len(paths), len(results))) as progress,
        closing(in_forks(work, first, memory)) as forked,
    ):
        for batch, values in zip(first + second, chain(forked, map(work, second)), strict=True):
            new |= (batch_results := dict(zip(batch, then(values), strict=True)))
            if resuming:
                good = {p: r for p, r in batch_results.items() if not isinstance(r, Failure)}
                resuming.journal.add({path: resuming.record(good[path]) for path in good})
            progress.advance(steps=len(batch) * world_size())
    for part in all_gather_object(new):
        results |= part
    bad |= {p: naming(p, str(results[p])) for p in paths if isinstance(results[p], Failure)}
    return {path: results[path] for path in paths if path not in bad}


def map_files(
    work: Callable[[str], T], paths: Sequence[str], bad: dict[str, str], **settings: Any
) -> Iterator[T]:
    """`map_batches` for work on one file, which fails by a `PcsslError` or an `OSError`."""
    return iter(map_batches(lambda one: [attempt(work, *one)], paths, bad, **settings).values())


def _restored(paths: Sequence[str], resuming: Resuming[T]) -> dict[str, T]:
    records = resuming.journal.finished(list(paths))
    results = {path: attempt(resuming.restore, path, record) for path, record in records.items()}
    usable = {p: r for p, r in results.items() if r is not None and not isinstance(r, Failure)}
    agreed = set.intersection(*all_gather_object(set(usable)))
    if agreed:
        logger.info(f"Going on after an interruption: {len(agreed):,} files are finished.")
    return {path: usable[path] for path in agreed}


def _is_small(path: str) -> bool:
    with suppress(OSError, PcsslError):
        size = os.path.getsize(path)
        if path.lower().endswith(las.SUFFIXES) and size > _MOST_POINTS_IN_WORKER // 4:
            return las.read_header(Path(path)).point_count <= _MOST_POINTS_IN_WORKER
        return size <= _MOST_POINTS_IN_WORKER * _LEAST_BYTES_A_POINT
    return True


def require_room(paths: Sequence[str], bytes_per_point: int) -> None:
    """Refuse at once a scan whose temporary files would fill the disk."""
    for path in (Path(p) for p in paths if p.lower().endswith(las.SUFFIXES) and not _is_small(p)):
        las.require_room(path, las.read_header(path), bytes_per_point)
