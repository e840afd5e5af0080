"""Failures of the machine, as messages that name the way out."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pcssl.errors import PcsslError, first_line

_KEPT = "What was saved is intact, and a training continues with --resume."
# torch reports all of these as a plain RuntimeError, and parsers as errors of their own.
_NO_MEMORY = re.compile(
    r"can't allocate memory|not enough memory|std::bad_alloc|out of memory"
    r"|could not create a primitive$"
)
_NO_SHARED_MEMORY = re.compile(r"shared memory|unable to write to file </torch_")
_DEAD_WORKER = re.compile(r"DataLoader worker \(pid")
_LOST_RANK = re.compile(r"/gloo/|Gloo \w+ failed")


@contextmanager
def explained_faults() -> Iterator[None]:
    """Turn a full disk, a lack of memory, a dead worker or a lost rank into a `PcsslError`."""
    try:
        with explained_memory(
            "Lower the count of points in preprocessing, model.pictures.size, or the number of "
            "clouds by dataset.limit"
        ):
            yield
    except (OSError, RuntimeError, PcsslError) as error:
        if (message := _explanation(error)) is None:
            raise
        raise PcsslError(message) from error


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def explained_memory(way_out: str, after: str = _KEPT) -> Iterator[None]:
    """Turn a lack of memory into a `PcsslError` that says `way_out`, and then `after`."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if not is_out_of_memory(error):
            raise
        where = "GPU" if type(error).__name__ == "OutOfMemoryError" else "machine"
        when = f" {error}" if str(error).startswith("while reading") else ""
        message = f"The {where} ran out of memory{when}. {way_out}. {after}"
        raise PcsslError(message.rstrip()) from error


def _explanation(error: Exception) -> str | None:
    from torch.distributed import DistError

    text = str(error)
    if isinstance(error, PcsslError):  # which a loader's worker wraps in its traceback
        _, wrapped, message = text.rpartition(f"\n{PcsslError.__module__}.PcsslError: ")
        return message.rstrip() if wrapped else None
    if _NO_SHARED_MEMORY.search(text):
        return (
            "The loader's workers ran out of shared memory. Enlarge /dev/shm, or lower "
            f"train_dataloader.num_workers. {_KEPT}"
        )
    if _DEAD_WORKER.search(text):
        return (
            f"A worker died: {first_line(error)}. If memory ran out, lower "
            f"train_dataloader.num_workers; at 0, any fault of the data shows itself. {_KEPT}"
        )
    if "Expected to have finished reduction" in text:
        return "Some weights get no gradient. With several ranks, set find_unused_parameters=True."
    if _LOST_RANK.search(text) or isinstance(error, DistError):
        gist = first_line(error).rpartition("] ")[2].partition(". ")[0]
        return (
            f"Another rank has failed, or not answered within PCSSL_TIMEOUT ({gist}). Look for "
            f"the cause in its output. {_KEPT}"
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        place = error.filename or "the run folder"
        return f"The disk is full, so {place} cannot be written. Free some space. {_KEPT}"
    return None
