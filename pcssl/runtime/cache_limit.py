"""Keeping the cache within its limit, by dropping what was used least recently."""

import atexit
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pcssl.errors import PcsslError

from .files import PARTIAL_FILES

UNFINISHED = "unfinished"  # the folder of what interrupted commands had done
# What can be computed again. Models, and the records of what commands wrote, cannot.
_DISPOSABLE = (
    "[0-9a-f][0-9a-f]/*.npz",
    "[0-9a-f][0-9a-f]/*.digest",
    f"[0-9a-f][0-9a-f]/{PARTIAL_FILES}",
    f"{UNFINISHED}/*/*.jsonl",
)
_USUAL_LIMIT = "20"
_CHECKS = 20  # while as much as the limit is stored
_STARTED = time.time()
_unchecked: dict[Path, int] = {}


class Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


def limit() -> float:
    """In bytes."""
    text = os.environ.get("PCSSL_CACHE_LIMIT") or _USUAL_LIMIT
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise PcsslError(f"PCSSL_CACHE_LIMIT is {text!r}. Set it to a number of GB, or to inf.")


def entries(folder: Path) -> list[Entry]:
    """The least recently used first."""
    found = []
    for path in (path for pattern in _DISPOSABLE for path in folder.glob(pattern)):
        with suppress(OSError):  # another process may have dropped it
            found.append(Entry((status := path.stat()).st_mtime, status.st_size, path))
    return sorted(found)


def trim(folder: Path, size: float, used_before: float = math.inf) -> int:
    """Drop entries until the rest come to `size` bytes. Returns the bytes that were dropped."""
    present, dropped = entries(folder), 0
    excess = sum(entry.size for entry in present) - size
    for entry in present:
        if dropped >= excess or entry.last_used >= used_before:
            break
        with suppress(OSError):
            entry.path.unlink()
            dropped += entry.size
    return dropped


def note_use(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def note_stored(folder: Path, size: int) -> None:
    """What this process has used stays until it ends, so that a large job does not start over."""
    if folder not in _unchecked:
        atexit.register(trim, folder, limit())
    _unchecked[folder] = _unchecked.get(folder, 0) + size
    if _unchecked[folder] > max(limit() / _CHECKS, 1 << 20):
        _unchecked[folder] = 0
        trim(folder, limit(), _STARTED)
