"""Pickles of lists, dicts, numbers and numeric arrays, read without running what they name."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.errors import PcsslError

from .faults import reading


class _Dtype:
    """A safe stand-in for `np.dtype`, whose pickled state could turn numbers into pointers."""

    def __init__(self, code: str, *flags: bool) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biuf":
            raise ValueError(f"it holds an array of {self.dtype}, not of numbers")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        version, shape, stored, fortran, data = state
        super().__setstate__((version, shape, stored.dtype, fortran, data))


def _from_buffer(data: bytes, stored: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, stored.dtype).reshape(shape, order=order).view(_Array)


_NUMPY: dict[str, Any] = {
    "dtype": _Dtype,
    "ndarray": None,  # only ever an argument of _reconstruct
    "_reconstruct": lambda *ignored: _Array(0),
    "_frombuffer": _from_buffer,
    "scalar": lambda stored, data: np.frombuffer(data, stored.dtype).item(),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY:
            return _NUMPY[name]
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 stores bytes
            return lambda text, encoding: text.encode("latin-1")
        raise PcsslError(f"{module}.{name}")


def read_pickle(path: Path) -> Any:
    with reading(path, "a pickle"), path.open("rb") as stream:
        try:
            return _Unpickler(stream, encoding="latin-1").load()
        except PcsslError as named:
            raise PcsslError(
                f"{path} names {str(named)!r}, and loading that could run code. A data file needs "
                "only lists, numbers and arrays; fetch it from its publisher."
            ) from None
