"""Compiling CPU kernels with Numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def cpu_kernel(function: Callable[..., Any]) -> Any:
    """Compiled at its first call, and kept on disk if Numba has a folder that it can write to."""
    try:
        return njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # "no locator available": the installation and the home are read-only
        return njit(function, nogil=True, error_model="numpy")
