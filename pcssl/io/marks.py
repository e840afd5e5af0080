"""Telling a command's own, unedited output from a user's file.

A format with room for a comment carries a mark, which ends in the digest of the file itself.
For any other file the same words are kept in the cache, under the file's path. The cache also
lists predictions by their digest, so that they are recognised after being copied or renamed.
"""

import hashlib
import mmap
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pcssl.runtime.cache import cache_dir
from pcssl.runtime.files import write_text

_DIGITS = 32
_UNSEALED = "0" * _DIGITS
_DIGEST = f"([0-9a-f]{{{_DIGITS}}})"
_OF_PREDICTIONS = " of predictions"
_MARK = rf"pcssl (\w+) output({_OF_PREDICTIONS})?(?: from {_DIGEST})?, sha256 {_DIGEST}"


class Origin(NamedTuple):
    """The command that wrote a file, and for a cloud the digest of the file that it came from."""

    command: str
    source: str = ""
    source_is_prediction: bool = False

    @property
    def is_prediction(self) -> bool:
        return self.command == "predict" or self.source_is_prediction

    @classmethod
    def of(cls, command: str, source: Path | None = None) -> "Origin":
        if source is None:
            return cls(command)
        digest = _digest(source, None)
        return cls(command, digest, is_prediction(source, digest))

    def mark(self, digest: str = _UNSEALED) -> str:
        """The words for a writer to put in a comment. `seal` then fills in the digest."""
        kind = _OF_PREDICTIONS if self.source_is_prediction else ""
        source = f" from {self.source}" if self.source else ""
        return f"pcssl {self.command} output{kind}{source}, sha256 {digest}"


class Provenance(NamedTuple):
    origin: Origin
    is_edited: bool


def is_mark(text: str) -> bool:
    return bool(re.search(_MARK, text))


def seal(path: Path, origin: Origin, target: Path | None = None) -> None:
    """Record that the file, as it is now, has this origin. It is about to be named `target`."""
    digest = _digest(path, None)
    if place := _find(path, re.escape(origin.mark())):
        with path.open("r+b") as stream:
            stream.seek(place.end - _DIGITS)
            stream.write(digest.encode())
        return
    with suppress(OSError):  # without a record, replacing the file will need --overwrite
        write_text(_record_path(target or path), origin.mark(digest))
        if origin.is_prediction and path.stat().st_size:  # any empty file has the same digest
            write_text(_prediction_record(digest), "")


def is_prediction(path: Path, digest: str | None = None) -> bool:
    """Whether the file holds labels that `pcssl predict` wrote and that nobody has edited.

    Args:
        digest: The file's digest, if the caller has already computed it.
    """
    record = provenance(path)
    if record is not None and not record.is_edited:
        return record.origin.is_prediction
    return _prediction_record(digest or _digest(path, None)).exists()


def provenance(path: Path) -> Provenance | None:
    """None for a file that has neither a mark nor a record."""
    candidates: list[tuple[str, int | None]] = []
    with suppress(OSError):
        candidates.append((_record_path(path).read_text(errors="replace"), None))
    if place := _find(path, _MARK):
        candidates.append((place.text, place.end - _DIGITS))
    results = [
        Provenance(
            Origin(match[1], match[3] or "", bool(match[2])), _digest(path, digest_at) != match[4]
        )
        for text, digest_at in candidates
        if (match := re.fullmatch(_MARK, text))
    ]
    return min(results, key=lambda result: result.is_edited, default=None)


class _Place(NamedTuple):
    text: str
    end: int


def _find(path: Path, pattern: str) -> _Place | None:
    if not path.stat().st_size:  # an empty file cannot be mapped
        return None
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # In LAS it lies among the records before the points, which may be gigabytes.
        is_las = data[:4] == b"LASF" and len(data) >= 100
        end = int.from_bytes(data[96:100], "little") if is_las else len(data)
        match = re.compile(pattern.encode()).search(data, 0, end)
        return _Place(match[0].decode(), match.end()) if match else None


def _digest(path: Path, digest_at: int | None) -> str:
    """The file's digest, with the digest inside its mark (at offset `digest_at`) read as zeros."""
    with path.open("rb") as stream:
        digest = hashlib.sha256()
        if digest_at is not None:
            digest.update(stream.read(digest_at) + _UNSEALED.encode())
            stream.seek(_DIGITS, os.SEEK_CUR)
        return hashlib.file_digest(stream, lambda: digest).hexdigest()[:_DIGITS]


def _prediction_record(digest: str) -> Path:
    return cache_dir() / "predictions" / digest


def _record_path(path: Path) -> Path:
    return cache_dir() / "outputs" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
