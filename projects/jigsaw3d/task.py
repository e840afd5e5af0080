"""Solving a jigsaw puzzle of a cloud's cells."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pcssl.datasets.transforms import ShufflePoints
from pcssl.errors import require_at_least, require_positive
from pcssl.models.heads import LocalHead
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch


@MODELS.register_module()
class Jigsaw3D(Task):
    """Jigsaw3D: shuffles the cells of a cloud, and classifies each point's original cell.

    Args:
        head: Config of the `LocalHead`.
        cells: Number of cells along each side of the cube from -1 to 1.
        points: Classify only this many random points of each cloud. None classifies all.
    """

    centers: Tensor

    def __init__(
        self, head: Mapping[str, Any], cells: int = 3, points: int | None = None, **inherited: Any
    ) -> None:
        super().__init__(**inherited)
        require_at_least(2, cells=cells)
        require_positive(points=1 if points is None else points)
        self.cells, self.points = cells, points
        middles = (2 * torch.arange(cells) + 1) / cells - 1
        self.register_buffer("centers", torch.cartesian_prod(*[middles] * 3), persistent=False)
        self.head = self.build_head(head, LocalHead, out_width=cells**3)

    def cell_of(self, points: Tensor) -> Tensor:
        cell_coords = ((points + 1) * (self.cells / 2)).nan_to_num()
        x, y, z = cell_coords.clamp(0, self.cells - 1).long().unbind(-1)
        return (x * self.cells + y) * self.cells + z

    def shuffled(self, view: PointBatch, generator: BatchGenerator) -> tuple[PointBatch, Tensor]:
        """The view with its cells permuted, and each point's original cell as `[B, N]`."""
        labels = self.cell_of(view.dense())
        new_cells = generator.uniform(0, 1, self.cells**3).argsort(dim=1).gather(1, labels)
        moved = view.dense() - self.centers[labels] + self.centers[new_cells]
        return replace(view, coords=moved.flatten(0, 1)), labels

    def logits(self, puzzle: PointBatch, count: int | None) -> Tensor:
        points = puzzle.dense()[:, :count]
        return self.head(self.backbone.features_at(points, self.backbone(puzzle)))

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = ShufflePoints()(self.augment(batch, generator), generator)
        puzzle, labels = self.shuffled(view, generator)
        logits, labels = self.logits(puzzle, self.points), labels[:, : self.points]
        accuracy = 100 * (logits.argmax(dim=2) == labels).float().mean()
        loss = self.head.loss(logits.flatten(0, 1), labels.flatten())
        return {"loss": loss, "accuracy": accuracy}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        puzzle, labels = self.shuffled(view, generator)
        predictions = self.logits(puzzle, None).argmax(dim=2)
        solved = view.dense() - self.centers[labels] + self.centers[predictions]
        clouds = {"whole": view.dense(), "shuffled": 0.6 * puzzle.dense(), "solved": solved}
        return Illustration(
            "The puzzle",
            "Colour is a point's own cell. The model sees the middle row, here drawn smaller.",
            {name: Sketch(points, labels + 1) for name, points in clouds.items()},
        )
