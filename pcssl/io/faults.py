"""Limits on what is read, and one message for whatever a format's library raises."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from pcssl.errors import PcsslError, first_line
from pcssl.runtime.faults import is_out_of_memory

MAX_BYTES = 4 << 30
MAX_POINTS = 100_000_000
# LAS and LAZ are read by chunks, so that only their number of points is limited.
MAX_LAS_POINTS = 500_000_000
_READ_BY_CHUNKS = (".las", ".laz")
_MEMORY_PER_BYTE = 3  # at least, for a file that is read whole
_SPLIT = "Cut it into tiles, or thin it out."
# Failures of the machine, which say nothing about a file's contents.
_SYSTEM_ERRORS = (errno.EACCES, errno.EPERM, errno.EIO, errno.EMFILE, errno.ENAMETOOLONG)


def check_file(path: Path) -> None:
    with reading(path, "a file"):
        if not path.is_file():
            raise PcsslError(
                f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path."
            )
        size = path.stat().st_size
    if not size:
        raise PcsslError(f"{path} is empty. Export or fetch it again.")
    if path.suffix.lower() not in _READ_BY_CHUNKS:
        check_bytes(path, size)


def check_bytes(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise PcsslError(
            f"{path} comes to {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB. "
            f"{_SPLIT}"
        )
    if size > 1 << 26 and _MEMORY_PER_BYTE * size > (free := psutil.virtual_memory().available):
        raise PcsslError(
            f"Reading {path} needs at least {_MEMORY_PER_BYTE * size / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB are free. Save it as LAZ, which is read by chunks."
        )


def check_claim(path: Path, count: int, least_bytes: float, most: int | None = None) -> None:
    """Check that the file can hold the `count` items in its header, before allocating them."""
    if count < 0 or count * least_bytes > path.stat().st_size:
        raise PcsslError(
            f"{path} announces {count:,} items, which its {path.stat().st_size:,} bytes cannot "
            "hold. It is truncated or damaged; export or fetch it again."
        )
    if count > (most := most or MAX_POINTS):
        raise PcsslError(f"{path} holds {count:,} items, and the limit is {most:,}. {_SPLIT}")


@contextmanager
def reading(path: Path, kind: str, way_out: str = "Export or fetch it again.") -> Iterator[None]:
    """Wrap a parser's errors in a `PcsslError` that names the file. Out of memory is not one."""
    try:
        yield
    except PcsslError:
        raise
    except FileNotFoundError as error:
        raise PcsslError(f"{path} does not exist. Check the path.") from error
    except BaseException as error:  # parsers raise most kinds of error on damaged bytes
        # A panic in a Rust library is a BaseException of a class that cannot be imported.
        if not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
            raise
        if is_out_of_memory(error):
            raise MemoryError(f"while reading {path}") from error
        if isinstance(error, OSError) and error.errno in _SYSTEM_ERRORS:
            raise PcsslError(f"The system cannot open {path}: {error.strerror}.") from error
        raise PcsslError(
            f"{path} cannot be read as {kind} ({first_line(error)}). {way_out}"
        ) from error
