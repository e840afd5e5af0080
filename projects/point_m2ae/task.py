"""Masked autoencoding at several scales."""

from torch import Tensor

from pcssl.models.tasks import MultiScaleFilling
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch


@MODELS.register_module()
class PointM2AE(MultiScaleFilling):
    """Point-M2AE: masked autoencoding, with masks that are consistent across scales."""

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        return {"loss": self.reconstruct(self.augment(batch, generator), generator).chamfer_loss()}
