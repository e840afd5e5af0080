"""Joint-MAE: one masked autoencoder for a cloud and its depth picture."""

from .decoder import JointDecoder
from .task import JointMAE

__all__ = ["JointDecoder", "JointMAE"]
