"""PointCutMix (Zhang et al., 2021): a classifier learns from clouds that are made of two."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch


@MODELS.register_module()
@dataclass
class PointCutMix:
    """CutMix for point clouds: neighbours in a batch swap a random share of their points.

    This is the paper's PointCutMix-R, without its earth mover's matching of the two clouds.

    Args:
        probability: The probability that a batch is mixed.
    """

    probability: float = 0.5

    def __call__(
        self, batch: PointBatch, generator: BatchGenerator
    ) -> tuple[PointBatch, Tensor, float]:
        """The mixed clouds, each one's partner, and the share of its points that are the partner's.

        The clouds must be of one size. The last of an odd batch is its own partner.
        """
        count, size = batch.dense().shape[:2]
        partners = (torch.arange(count, device=batch.coords.device) ^ 1).clamp(max=count - 1)
        if generator.shared.random() >= self.probability:
            return batch, partners, 0.0
        swapped = int(size * generator.shared.random())
        # Each cloud keeps its order, so that its first point, where FPS starts, may be of either.
        rows = generator.shuffled_rows(batch.sizes).view(count, size)[:, :swapped]
        taken = torch.arange(count * size, device=rows.device).index_put((rows,), rows[partners])
        return batch.take(taken), partners, swapped / size
