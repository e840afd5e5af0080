"""A disk cache of tensors, addressed by the content that they were computed from."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import Tensor

from .files import atomic_write


def cache_dir() -> Path:
    return Path(os.environ.get("PCSSL_CACHE") or user_cache_path("pcssl"))


def fingerprint(*parts: Tensor | str) -> str:
    """A digest of texts, and of tensors' types, shapes and values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(f"{part.dtype}{list(part.shape)}".encode())
            digest.update(part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        else:
            digest.update(f"{len(part)}:{part}".encode())
    return digest.hexdigest()


def file_fingerprint(path: Path) -> str:
    """Changes whenever the file is written, and needs no reading."""
    status = path.stat()
    return fingerprint(
        str(path.resolve()), f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    )


def cached(key: str, compute: Callable[[], Tensor]) -> Tensor:
    """The float32 CPU tensor stored under `key`, which is computed if absent or damaged."""
    path = cache_dir() / key[:2] / f"{key}.npy"
    try:
        return torch.from_numpy(np.load(path))
    except (OSError, ValueError, EOFError):
        pass
    result = compute().float().cpu().contiguous()
    with atomic_write(path) as stream:
        np.save(stream, result.numpy())
    return result
