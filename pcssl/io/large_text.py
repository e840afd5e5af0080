"""A table of points that is too large to hold, thinned while it is read."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .faults import reading

_ROWS_AT_ONCE = 4_000_000
_BITS = 21  # of each axis, in the number of a cube


def read_thinned(
    path: Path, columns: Sequence[str], spacing: float
) -> tuple[dict[str, np.ndarray], np.ndarray, int]:
    """The first finite point in each cube of side `spacing`.

    Args:
        columns: The names of the columns, which spaces separate. x, y and z come first.

    Returns:
        The columns of those points, the numbers of their rows, and the count of all rows.
    """
    import pandas as pd

    seen, corner, count = np.array([-1]), None, 0
    parts: dict[str, list[np.ndarray]] = {name: [] for name in columns}
    rows = []
    with (
        reading(path, f"rows of {', '.join(columns)}"),
        pd.read_csv(path, sep=r"\s+", header=None, dtype=float, chunksize=_ROWS_AT_ONCE) as chunks,
    ):
        for chunk in chunks:
            table = chunk.to_numpy()
            if table.shape[1] != len(columns):
                raise ValueError(f"it has {table.shape[1]} columns")
            if len(short := np.flatnonzero(np.isnan(table[:, -1]))):
                raise ValueError(f"row {count + short[0] + 1} has no {columns[-1]}")
            finite = np.flatnonzero(np.isfinite(table[:, :3]).all(axis=1))
            if len(finite):
                cubes = np.floor(table[finite, :3] / spacing)
                corner = cubes[0] - 2 ** (_BITS - 1) if corner is None else corner
                firsts, seen = _unseen(_cube_numbers(cubes - corner), seen)
                rows.append(count + finite[firsts])
                for place, values in enumerate(parts.values()):
                    values.append(table[finite[firsts], place].astype("f8" if place < 3 else "f4"))
            count += len(table)
        if not rows:
            raise ValueError("it has no finite point")
    return {name: np.concatenate(parts.pop(name)) for name in columns}, np.concatenate(rows), count


def _cube_numbers(cubes: np.ndarray) -> np.ndarray:
    if cubes.min() < 0 or cubes.max() >= 2**_BITS:
        raise ValueError(f"its points lie over {2 ** (_BITS - 1):,} times the spacing apart")
    x, y, z = cubes.astype(np.int64).T
    return x << 2 * _BITS | y << _BITS | z


def _unseen(numbers: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each number that is not in the sorted `seen` first occurs, and `seen` with those."""
    distinct, firsts = np.unique(numbers, return_index=True)
    places = seen.searchsorted(distinct)
    is_new = seen.take(places, mode="clip") != distinct
    return np.sort(firsts[is_new]), np.insert(seen, places[is_new], distinct[is_new])
