"""Where the next training window goes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .parts import Part


class WindowDraws:
    """Draws a class evenly, then a scan by the root of its labels of that class, then one of them.

    Without classes, it draws any point.

    Args:
        rows, items: Each piece's row of the listing, and its part and number.
        counts: For each part, its `ScanPieces.pieces`.
        codes: Of the classes.
    """

    def __init__(
        self,
        rows: np.ndarray,
        items: Sequence[tuple[Part, Any]],
        counts: Mapping[Part, Mapping[str, np.ndarray]],
        codes: Sequence[int],
    ) -> None:
        weights = np.zeros((max(1, len(codes)), len(items)))
        for place, (part, piece) in enumerate(items):
            of_part = counts[part]
            if not len(codes):
                weights[0, place] = of_part["points"][piece]
                continue
            is_class = of_part["codes"] >= 0
            by_code = of_part["by_code"][:, is_class]
            labels = np.searchsorted(codes, of_part["codes"][is_class])
            weights[labels, place] = by_code[piece] / np.sqrt(by_code.sum(axis=0))
        present = np.flatnonzero(weights.any(axis=1))
        self.rows, self.labels = rows, present.tolist() if len(codes) else [None]
        self.chances = weights[present] / weights[present].sum(axis=1, keepdims=True)

    def draw(self, rng: np.random.Generator) -> tuple[int, int | None]:
        """The row of a piece, and the class to centre the window on."""
        choice = rng.integers(len(self.labels))
        return int(rng.choice(self.rows, p=self.chances[choice])), self.labels[choice]
