"""Where the next training window goes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .parts import Part


class WindowDraws:
    """Draws a class evenly, then a scan by the root of its labels of that class, then one of them.

    Args:
        rows, items: Each piece's row of the listing, and its part and number.
        counts: For each part, its `ScanPieces.pieces`.
        codes: Of the classes.
        anywhere: The share of the draws that take any point instead.
    """

    def __init__(
        self,
        rows: np.ndarray,
        items: Sequence[tuple[Part, Any]],
        counts: Mapping[Part, Mapping[str, np.ndarray]],
        codes: Sequence[int],
        anywhere: float,
    ) -> None:
        self.rows, self.anywhere = rows, anywhere
        self.points = np.array([counts[part]["points"][piece] for part, piece in items])
        self.weights = np.zeros((len(codes), len(items)))
        for place, (part, piece) in enumerate(items if codes else ()):
            is_class = counts[part]["codes"] >= 0
            by_code = counts[part]["by_code"][:, is_class]
            labels = np.searchsorted(codes, counts[part]["codes"][is_class])
            self.weights[labels, place] = by_code[piece] / np.sqrt(by_code.sum(axis=0))
        self.labels = np.flatnonzero(self.weights.any(axis=1))

    def draw(self, rng: np.random.Generator) -> tuple[int, int | None]:
        """The row of a piece, and the class to centre the window on, if any."""
        label = None if rng.random() < self.anywhere else int(rng.choice(self.labels))
        weights = self.points if label is None else self.weights[label]
        return int(rng.choice(self.rows, p=weights / weights.sum())), label
