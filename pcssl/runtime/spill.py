"""Arrays with too many rows for memory. They are mapped from temporary files, and used by chunks.

They are plain NumPy arrays, so that one piece of code serves small clouds and large ones.
"""

import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from math import prod
from shutil import disk_usage
from tempfile import TemporaryFile
from weakref import WeakSet

import numpy as np
import psutil
from numpy.typing import DTypeLike

from pcssl.errors import PcsslError

from .cache import cache_dir
from .memory import return_freed_memory

MOST_ROWS = 4_000_000  # in memory
CHUNK = 1_000_000
_MEDIAN_ROWS = 4_000_000
_RESIDENT = 400 << 20  # by how many bytes the process may grow before mapped pages are given back

_maps: WeakSet[mmap.mmap] = WeakSet()
_least_resident = 0


def allocate(
    shape: int | tuple[int, ...], dtype: DTypeLike = np.float64, beside: int = 0
) -> np.ndarray:
    """`np.zeros`, memory-mapped from a temporary file if it has over `MOST_ROWS` rows.

    Args:
        beside: Also map it if this row count, of a related array, is over that limit.
    """
    shape = shape if isinstance(shape, tuple) else (shape,)
    size = int(prod(shape)) * np.dtype(dtype).itemsize
    if max(shape[0], beside) <= MOST_ROWS or not size or np.dtype(dtype).hasobject:
        return np.zeros(shape, dtype)
    require_room(size, "A temporary array")
    with TemporaryFile(dir=cache_dir()) as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # or a full disk would end the process by a signal
            os.posix_fallocate(file.fileno(), 0, size)
        _maps.add(pages := mmap.mmap(file.fileno(), size))
    return np.frombuffer(pages, dtype).reshape(shape)


def require_room(size: int, user: str) -> None:
    if size > (free := disk_usage(cache_dir()).free):
        raise PcsslError(
            f"{user} needs about {size / 1e9:.1f} GB for temporary files, and {cache_dir()} has "
            f"{free / 1e9:.1f} GB free. Free some, or set PCSSL_CACHE to a folder on a larger disk."
        )


def release() -> None:
    """Leave the mapped pages to the system's cache, if they have added up. No value changes."""
    global _least_resident
    if not _maps or not hasattr(mmap, "MADV_DONTNEED"):
        return
    if (resident := psutil.Process().memory_info().rss) > _least_resident + _RESIDENT:
        for pages in list(_maps):
            pages.madvise(mmap.MADV_DONTNEED)
        return_freed_memory()
        _least_resident = psutil.Process().memory_info().rss
    _least_resident = min(_least_resident, resident)


def chunks(count: int) -> Iterator[slice]:
    """Slices over so many rows: a single one if they may lie in memory."""
    step = CHUNK if count > MOST_ROWS else MOST_ROWS
    for first in range(0, max(count, 1), step):
        yield slice(first, min(first + step, count))
        release()


def by_chunks(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, for a function in which each row depends on that row alone."""
    if (count := len(arrays[0])) <= MOST_ROWS:
        return function(*arrays)
    for part in chunks(count):
        values = function(*(array[part] for array in arrays))
        if not part.start:
            out = allocate((count, *values.shape[1:]), values.dtype)
        out[part] = values
    return out


def take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`."""
    if len(values) <= MOST_ROWS or not values.flags.c_contiguous:
        return by_chunks(lambda some: values.take(some, axis=0), rows)
    out = allocate((len(rows), *values.shape[1:]), values.dtype)
    # Rows that are far apart bring in a whole page each, so a step takes few of them.
    for first in range(0, len(rows), step := CHUNK // 16):
        out[first : first + step] = values.take(rows[first : first + step], axis=0)
        release()
    return out


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """`np.concatenate(parts)`."""
    out, first = allocate((sum(map(len, parts)), *parts[0].shape[1:]), np.result_type(*parts)), 0
    for values in parts:
        for part in chunks(len(values)):
            out[first:][part] = values[part]
        first += len(values)
    return out


def row_numbers(count: int) -> np.ndarray:
    """`np.arange(count)`."""
    rows = allocate(count, np.int64)
    for part in chunks(count):
        rows[part] = np.arange(part.start, part.stop)
    return rows


def rows_where(mask: np.ndarray) -> np.ndarray:
    """`np.flatnonzero(mask)`."""
    rows, end = allocate(int(np.count_nonzero(mask)), np.int64), 0
    for part in chunks(len(mask)):
        found = np.flatnonzero(mask[part]) + part.start
        rows[end : (end := end + len(found))] = found
    return rows


def bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value in each of a few columns, or NaN if it has one."""
    ends = np.array(
        [[(axis.min(), axis.max()) for axis in points[part].T] for part in chunks(len(points))]
    )
    return ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)


def every(values: np.ndarray, step: int) -> np.ndarray:
    """`values[::step]`, in memory."""
    if len(values) <= MOST_ROWS:
        return values[::step]
    parts = (values[part][-part.start % step :: step].copy() for part in chunks(len(values)))
    return np.concatenate(list(parts))


def median(points: np.ndarray) -> np.ndarray:
    """Of each column, over some millions of evenly spaced rows at most."""
    return np.median(every(points, 1 + len(points) // _MEDIAN_ROWS), axis=0)


def value_counts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and how often each occurs."""
    parts = [np.unique(values[part], return_counts=True) for part in chunks(len(values))]
    distinct, places = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
    return distinct, np.bincount(places, np.concatenate([part[1] for part in parts])).astype(int)
