"""torch's files as plain data, which runs no code and shows any damage."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch
from torch import Tensor

from pcssl.errors import PcsslError
from pcssl.runtime.collectives import on_main
from pcssl.runtime.files import atomic_write

from .versions import require_version

# Published files keep their scores as NumPy's numbers, under the names of NumPy 1 or 2.
_NUMPY_SCALARS: list[Any] = [
    *(
        (np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar")
        for core in ("core", "_core")
    ),
    np.dtype,
    *(type(np.dtype(code)) for code in "fdil"),
]


class DamagedError(PcsslError):
    """The bytes are not those that were written, or are not plain tensors."""


def read_tensors(path: Path) -> Any:
    """Load a torch file to the CPU without running any code from it."""
    return _parse(_read(path), path)


def read_own(path: Path, kind: str, version: int) -> dict[str, Any] | None:
    """A file of pcssl's, checked against its checksums. None if its `format` is not `kind`.

    In a run of several ranks, all call this, and rank 0 reads for them.
    """
    data = on_main(lambda: _read(path))
    if data.startswith(b"PK"):
        with refusing_damage(path):
            data = _repacked(data)
    contents = _parse(data, path)
    if not isinstance(contents, dict) or contents.get("format") != kind:
        return None
    require_version(path, contents.get("format_version"), version)
    return contents


def _read(path: Path) -> bytes:
    if not path.is_file():
        fault = "is a folder" if path.is_dir() else "does not exist"
        raise PcsslError(f"The checkpoint {path} {fault}. Pass a file, such as a run's final.pth.")
    return path.read_bytes()


def _repacked(data: bytes) -> bytes:
    """torch stores checksums but never reads them, and trusts headers that none covers."""
    clean = BytesIO()
    with ZipFile(BytesIO(data)) as source, ZipFile(clean, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name))
    return clean.getvalue()


def _parse(data: bytes, path: Path) -> Any:
    with refusing_damage(path), torch.serialization.safe_globals(_NUMPY_SCALARS):
        return torch.load(BytesIO(data), map_location="cpu", weights_only=True)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError as error:
        raise DamagedError(
            f"{path} is not a checkpoint of plain tensors, and loading anything else could run "
            "code. Pass a run's final.pth, or a published state dict."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # torch raises most kinds of error on damaged bytes
        raise DamagedError(
            f"{path} is truncated, damaged or not a checkpoint. Copy or download it again."
        ) from error


def write_tensors(path: Path, contents: Mapping[str, Any], keep_as: Path | None = None) -> None:
    """Save atomically, in a form that `read_tensors` accepts."""
    plain = to_plain(contents)
    with atomic_write(path, keep_as=keep_as) as stream:
        torch.save(plain, stream)


def to_plain(value: Any) -> Any:
    """The same data as built-in values and CPU tensors."""
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, tuple):
        return tuple(to_plain(item) for item in value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, PurePath):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise PcsslError(
        f"A checkpoint cannot store {value!r}. Use numbers, text, lists and dicts, and name "
        "classes by string."
    )
