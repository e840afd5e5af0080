"""Files that are either whole or absent."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4
from zlib import crc32

# What a process leaves that is killed as it writes.
PARTIAL_FILES = f".*.{'[0-9a-f]' * 32}.partial"
_LAST_STEP: ContextVar[tuple[Path, Callable[[Path], None]] | None] = ContextVar("", default=None)


@contextmanager
def before_replacing(path: Path, finish: Callable[[Path], None]) -> Iterator[None]:
    """Within it, `atomic_write` of `path` calls `finish` with the file, before it is named."""
    token = _LAST_STEP.set((path, finish))
    try:
        yield
    finally:
        _LAST_STEP.reset(token)


def _short_name(path: Path) -> str:
    """The whole name may already be as long as the file system allows."""
    is_short = len(path.name) <= 40
    return path.name if is_short else f"{path.name[:32]}{crc32(os.fsencode(path.name)):08x}"


def remove_partial_files(paths: Iterable[Path]) -> None:
    """Delete what a killed process has left of these files."""
    wanted = {(path.parent, _short_name(path)) for path in paths}
    for folder in {folder for folder, _ in wanted}:
        for partial in folder.glob(PARTIAL_FILES):
            if (folder, partial.name[1:].rsplit(".", 2)[0]) in wanted:
                partial.unlink(missing_ok=True)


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
    partial = path.with_name(f".{_short_name(path)}.{uuid4().hex}.partial")
    try:
        with partial.open("w+b") as stream:
            yield stream
            if (step := _LAST_STEP.get()) and step[0] == path:
                stream.flush()
                step[1](partial)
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
