"""Raising what stands above the ground, since no survey has a roof of every height."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from pcssl.errors import require_positive
from pcssl.ops.terrain.features import BOTTOM_COLUMNS
from pcssl.ops.terrain.ground import FINEST
from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .augmentations import Augmentation
from .ground_window import HEIGHT, HEIGHT_WIDTH


@TRANSFORMS.register_module()
@dataclass
class RandomLift(Augmentation):
    """Raise the points above a random height, so that roofs of every height are learned.

    A batch without `ground_heights`, or with boxes, is returned unchanged.

    Args:
        voxel_size: That of the window.
        low, high: The range from which that height is drawn, in metres.
        limit: The points rise by up to this much.
        probability: The probability that a cloud is changed.
    """

    voxel_size: float
    low: float = 2.0  # a lower cut would part cars and furniture
    high: float = 4.0
    limit: float = 24.0
    probability: float = 0.25

    def __post_init__(self) -> None:
        require_positive(voxel_size=self.voxel_size)

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        if HEIGHT not in batch.channels or batch.boxes:
            return batch
        unit, heights = FINEST * self.voxel_size, batch.channels[HEIGHT]
        is_changed = generator.uniform(0, 1, 1) < self.probability
        rises = generator.uniform(0, self.limit, 1)
        cuts = (
            (generator.uniform(self.low, self.high, 1) / unit).asinh().where(is_changed, torch.inf)
        )
        rows = (heights[:, -1] > batch.per_point(cuts[:, 0])).nonzero()[:, 0]
        rise, coords = batch.per_point(rises[:, 0])[rows, None], batch.coords.clone()
        coords[rows, 2:] += rise
        raised = (heights.index_select(0, rows).sinh() + rise / unit).asinh()
        channels = {**batch.channels, HEIGHT: heights.index_copy(0, rows, raised)}
        return replace(batch, coords=coords, channels=channels)

    def of_examples(
        self, inputs: np.ndarray, feature_width: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same for a forest: some of the rows that lie that high, and their raised copies.

        Args:
            inputs: `[N, width]`, which start with `shape_features` and then `ground_heights`.
        """
        columns = [feature_width + offset for offset in (*BOTTOM_COLUMNS, *range(HEIGHT_WIDTH))]
        unit, count = FINEST * self.voxel_size, len(inputs)
        heights = unit * np.sinh(inputs[:, columns])
        cuts = rng.uniform(self.low, self.high, (count, 1))
        is_drawn = rng.random(count) < 2 * self.probability  # a forest sees each row only once
        rows = np.flatnonzero((heights[:, -1] > cuts[:, 0]) & is_drawn)
        rises = rng.uniform(0, self.limit, (len(rows), 1)) * (heights > cuts)[rows]
        copies = inputs[rows]
        copies[:, columns] = np.arcsinh((heights[rows] + rises) / unit)
        return rows, copies
