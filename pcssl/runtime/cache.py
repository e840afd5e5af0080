"""A disk cache of arrays, addressed by the content that they were computed from."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor

from .files import atomic_write, encoded

_TEMPORARY: ContextVar[Path | None] = ContextVar("temporary", default=None)


def cache_dir() -> Path:
    return _TEMPORARY.get() or Path(os.environ.get("PCSSL_CACHE") or user_cache_path("pcssl"))


@contextmanager
def empty_cache() -> Iterator[Path]:
    """Use a temporary folder in place of the cache."""
    with TemporaryDirectory() as folder:
        token = _TEMPORARY.set(Path(folder))
        try:
            yield Path(folder)
        finally:
            _TEMPORARY.reset(token)


def fingerprint(*parts: Tensor | str) -> str:
    """A digest of texts, and of tensors' types, shapes and values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(f"{part.dtype}{list(part.shape)}".encode())
            digest.update(part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            digest.update(encoded(f"{len(part)}:{part}"))
    return digest.hexdigest()


def file_fingerprint(path: Path) -> str:
    """Changes whenever the file is written, and needs no reading."""
    status = path.stat()
    return fingerprint(
        str(path.resolve()), f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    )


def cached(key: str, compute: Callable[[], Tensor]) -> Tensor:
    """The float32 CPU tensor stored under `key`, which is computed if absent or damaged."""
    stored = cached_arrays(key, lambda: {"tensor": compute().float().cpu().contiguous().numpy()})
    return torch.from_numpy(stored["tensor"])


def cached_arrays(key: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    if (stored := load_arrays(key)) is None:
        store_arrays(key, stored := compute())
    return stored


def load_arrays(key: str, *names: str) -> dict[str, np.ndarray] | None:
    """Those stored under `key`, or only the ones named. None if they are absent or damaged."""
    try:
        with _path(key).open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            return {name: archive[name] for name in names or archive.files}
    except Exception:  # zipfile and NumPy raise most kinds of error on damaged bytes
        return None


def store_arrays(key: str, arrays: Mapping[str, Any], cache: Path | None = None) -> None:
    with atomic_write(_path(key, cache), durable=False) as stream:  # checksums show any damage
        np.savez(stream, **arrays)


def _path(key: str, cache: Path | None = None) -> Path:
    return (cache or cache_dir()) / key[:2] / f"{key}.npz"
