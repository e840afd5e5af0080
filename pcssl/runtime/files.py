"""Files that are either whole or absent."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

# What a process leaves that is killed as it writes.
PARTIAL_FILES = f".*.{'[0-9a-f]' * 32}.partial"


@contextmanager
def atomic_write(
    path: Path, durable: bool = True, keep_as: Path | None = None
) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once everything is on the disk.

    Args:
        durable: If false, a power cut may leave the file damaged, which a cache can afford.
        keep_as: A new name for the file that is replaced.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # Shortened, since the whole name may already be as long as the file system allows.
    partial = path.with_name(f".{path.name[:40]}.{uuid4().hex}.partial")
    try:
        with partial.open("w+b") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        if keep_as is not None and path.exists():
            path.replace(keep_as)
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # torch's writer fails again as it closes, which hides the first error.
        cause = error if isinstance(error, OSError) and error.errno else error.__context__
        if isinstance(cause, OSError) and cause.errno and cause.filename in (None, str(partial)):
            raise OSError(cause.errno, cause.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def encoded(text: str) -> bytes:
    """UTF-8, also for a file name that is in another encoding."""
    return text.encode(errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(encoded(text))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
