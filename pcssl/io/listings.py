"""The text files of published datasets, whose layout is known: tables of numbers, and lists."""

import json
from pathlib import Path

import numpy as np

from .faults import reading


def read_table(path: Path, columns: int, delimiter: str | None = None) -> np.ndarray:
    """`[rows, columns]` float64. Without a `delimiter`, any white space separates them."""
    with reading(path, f"rows of {columns} numbers"):
        rows = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
        if not rows:
            raise ValueError("it is empty")
        table = np.loadtxt(rows, delimiter=delimiter, comments=None, ndmin=2)
        if table.shape[1] != columns:
            raise ValueError(f"its rows hold {table.shape[1]}")
        return table


def read_words(path: Path) -> list[str]:
    with reading(path, "UTF-8 text", "Save it as UTF-8."):
        return path.read_text("utf-8-sig").split()


def read_json_list(path: Path) -> list[str]:
    with reading(path, "a JSON list of names"):
        names = json.loads(path.read_bytes())
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("it holds something else")
        return names
