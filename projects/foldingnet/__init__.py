"""FoldingNet: fold a flat grid into the cloud, given only its code."""

from .encoder import FoldingEncoder
from .loss import MaxChamferLoss
from .task import FoldingNet

__all__ = ["FoldingEncoder", "FoldingNet", "MaxChamferLoss"]
