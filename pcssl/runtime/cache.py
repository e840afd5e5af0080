"""A disk cache of arrays, addressed by the content that they were computed from."""

import errno
import hashlib
import mmap
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import TYPE_CHECKING, Any, BinaryIO
from zipfile import ZipFile

import numpy as np
from platformdirs import user_cache_path

from .cache_limit import note_stored, note_use
from .files import atomic_write, encoded
from .progress import logger

if TYPE_CHECKING:
    from torch import Tensor

_QUICKLY_READ = 1 << 17  # bytes
_DIGESTS: dict[str, str] = {}
_TEMPORARY: ContextVar[Path | None] = ContextVar("temporary", default=None)
# For each cache that cannot be written, a folder that is deleted when the process ends.
_SPARES: dict[Path, TemporaryDirectory[str]] = {}
_LAYOUTS: dict[tuple[str, int, int], dict[str, tuple[Any, ...]]] = {}


def cache_dir() -> Path:
    """Where arrays are stored: the cache, or a spare folder if that cannot be written."""
    return _TEMPORARY.get() or _writable(configured_dir())


def configured_dir() -> Path:
    return Path(os.environ.get("PCSSL_CACHE") or user_cache_path("pcssl"))


@cache
def _writable(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError:
        return _spare_for(folder)
    return folder


def _spare_for(folder: Path) -> Path:
    if folder not in _SPARES:
        logger.warning(
            f"Warning: the cache {folder} cannot be written, so what is computed lasts only until "
            "this process ends. To keep it, set PCSSL_CACHE to a folder that you can write to."
        )
        _SPARES[folder] = TemporaryDirectory(prefix="pcssl-", ignore_cleanup_errors=True)
    return Path(_SPARES[folder].name)


@contextmanager
def empty_cache() -> Iterator[Path]:
    """Use a temporary folder in place of the cache."""
    with TemporaryDirectory() as folder:
        token = _TEMPORARY.set(Path(folder))
        try:
            yield Path(folder)
        finally:
            _TEMPORARY.reset(token)


def fingerprint(*parts: "Tensor | str") -> str:
    """A digest of texts, and of tensors' types, shapes and values."""
    digest = hashlib.sha256()
    for part in parts:
        if not isinstance(part, str):
            import torch

            digest.update(f"{part.dtype}{list(part.shape)}".encode())
            digest.update(part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            digest.update(encoded(f"{len(part)}:{part}"))
    return digest.hexdigest()


def file_state(path: Path) -> str:
    """Changes whenever the file is written or touched, and needs no reading."""
    status = path.stat()
    return fingerprint(
        str(path.resolve()), f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    )


def file_fingerprint(path: Path) -> str:
    """Of the file's path and bytes. A large file is read again only once its state has changed."""
    if (state := file_state(path)) not in _DIGESTS:
        name = fingerprint(str(path.resolve()))
        is_large = path.stat().st_size > _QUICKLY_READ
        digest = _recorded_digest(path, name, state) if is_large else _digest(path)
        _DIGESTS[state] = fingerprint(name, digest)
    return _DIGESTS[state]


def _recorded_digest(path: Path, name: str, state: str) -> str:
    """The file's digest from the cache, which keeps it after the state that it belongs to."""
    record = _path(name, cache_dir()).with_suffix(".digest")
    with suppress(OSError, ValueError):
        if (text := record.read_text()).startswith(state) and len(text) == 2 * len(state):
            return text.removeprefix(state)
    digest = _digest(path)
    with suppress(OSError), atomic_write(record, durable=False) as stream:
        stream.write((state + digest).encode())
    return digest


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def cached(key: str, compute: Callable[[], "Tensor"]) -> "Tensor":
    """The float32 CPU tensor stored under `key`, which is computed if absent or damaged."""
    import torch

    stored = cached_arrays(key, lambda: {"tensor": compute().float().cpu().contiguous().numpy()})
    return torch.from_numpy(stored["tensor"])


def cached_arrays(key: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    if (stored := load_arrays(key)) is None:
        store_arrays(key, stored := compute())
    return stored


def load_arrays(key: str, *names: str) -> dict[str, np.ndarray] | None:
    """Those stored under `key`, or only the ones named. None if they are absent or damaged."""
    folder = _TEMPORARY.get() or configured_dir()  # which is read even if it is read-only
    places = [folder, Path(_SPARES[folder].name)] if folder in _SPARES else [folder]
    for place in places:
        with (
            suppress(Exception),  # zipfile and NumPy raise most kinds of error on damaged bytes
            _path(key, place).open("rb") as stream,
            np.lib.npyio.NpzFile(stream) as archive,
        ):
            note_use(_path(key, place))
            return {name: archive[name] for name in names or archive.files}
    return None


def map_arrays(key: str) -> dict[str, np.ndarray] | None:
    """`load_arrays`, for those read again and again. They are checked once, and then mapped."""
    path = _path(key, _TEMPORARY.get() or configured_dir())
    with suppress(OSError, ValueError), path.open("rb") as stream:
        status = os.fstat(stream.fileno())
        if layout := _LAYOUTS.get(identity := (key, status.st_ino, status.st_size)):
            note_use(path)
            pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
            return {
                name: np.ndarray(shape, dtype, pages, start)
                for name, (shape, dtype, start) in layout.items()
            }
        if (arrays := load_arrays(key)) and all(a.flags.c_contiguous for a in arrays.values()):
            _LAYOUTS[identity] = _layout(stream, arrays)
        return arrays
    return load_arrays(key)


def _layout(stream: BinaryIO, arrays: Mapping[str, np.ndarray]) -> dict[str, tuple[Any, ...]]:
    """The shape, the type and the offset of each array in an archive that is not compressed."""
    with ZipFile(stream) as archive:
        ends = [*(member.header_offset for member in archive.infolist()[1:]), archive.start_dir]
    pairs = zip(arrays.items(), ends, strict=True)
    return {name: (array.shape, array.dtype, end - array.nbytes) for (name, array), end in pairs}


def store_arrays(key: str, arrays: Mapping[str, Any], folder: Path | None = None) -> None:
    folder = folder or cache_dir()
    try:
        _write(_path(key, folder), arrays)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # a spare would only fill another disk
            raise
        _write(_path(key, _spare_for(folder)), arrays)  # a subfolder may be another user's


def _write(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic_write(path, durable=False) as stream:  # checksums show any damage
        np.savez(stream, **arrays)
        size = stream.tell()
    note_stored(path.parents[1], size)


def _path(key: str, folder: Path) -> Path:
    return folder / key[:2] / f"{key}.npz"
