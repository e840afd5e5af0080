"""What the generated scenes share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pcssl.datasets.base import Listing
from pcssl.datasets.scenes import SceneDataset
from pcssl.runtime.randomness import derive_rng
from pcssl.structures import PointCloud


class GeneratedScenes(SceneDataset):
    """The base of generated scenes. A scene is determined by its `kind`, split and index."""

    is_in_metres = True
    kind: str
    names: Sequence[str]  # of the classes

    def __init__(self, train_size: int = 400, test_size: int = 60, **inherited: Any) -> None:
        self.sizes = {"train": train_size, "test": test_size}
        self._made: dict[int, PointCloud] = {}
        super().__init__(**inherited)

    def generate(self, rng: np.random.Generator) -> PointCloud:
        """Generate one scene, with all its labels and boxes."""
        raise NotImplementedError

    def generated(self, row: int) -> PointCloud:
        if row not in self._made:
            self._made[row] = self.generate(derive_rng(self.kind, self.stored_split, row))
        return self._made[row]

    def list_split(self, split: str) -> Listing:
        self.stored_split = split
        return Listing([self.source(row) for row in range(self.sizes[split])], classes=self.names)

    def source(self, row: int) -> str:
        return f"{self.stored_split}/{self.kind}_{row:05d}"

    def checksums(self) -> list[str]:
        """Empty: the id and config determine a scene, whose last bits vary between CPUs."""
        return [""] * len(self)
