"""Point-FEMAE: masked autoencoding under a random mask and under a block mask at once."""

from .backbone import LocalTransformer
from .task import PointFEMAE

__all__ = ["LocalTransformer", "PointFEMAE"]
