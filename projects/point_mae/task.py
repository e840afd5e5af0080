"""Masked autoencoding of patches."""

from torch import Tensor

from pcssl.models.tasks import PatchFilling
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch


@MODELS.register_module()
class PointMAE(PatchFilling):
    """Point-MAE: masks most patches, and reconstructs their points from the visible ones."""

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        return {"loss": self.filling_loss(self.masked(self.augment(batch, generator), generator))}
