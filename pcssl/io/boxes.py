"""Validation of boxes, shared by all formats."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcssl.errors import PcsslError

from .arrays import load_npy


def check_box(values: Sequence[float], where: str) -> None:
    """Validate a centre, a size and an optional yaw. `where` names the file and line."""
    if not all(map(math.isfinite, values)):
        raise PcsslError(f"{where} has a box with a number that is not finite. Mend or remove it.")
    if min(values[3:6]) <= 0:
        size = " × ".join(f"{side:g}" for side in values[3:6])
        raise PcsslError(
            f"{where} has a box of {size}, and each side must be above 0. Mend or remove it."
        )


def load_box_table(path: Path, columns: int) -> np.ndarray:
    """`[boxes, columns]` float64. An empty array may have any shape."""
    table = load_npy(path)
    if table.dtype.kind not in "fiu" or (table.size and table.shape[1:] != (columns,)):
        raise PcsslError(
            f"{path} has the shape {list(table.shape)}, not [boxes, {columns}]. Convert it again."
        )
    return table.astype(np.float64).reshape(-1, columns)
