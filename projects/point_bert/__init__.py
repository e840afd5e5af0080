"""Point-BERT: a dVAE tokenises patches, and a Transformer predicts the masked tokens."""

from .dvae import PatchDVAE
from .task import PointBERT

__all__ = ["PatchDVAE", "PointBERT"]
