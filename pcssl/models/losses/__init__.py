"""Losses. Each reduces in float32, whatever the precision of its inputs."""

from .classification import CrossEntropyLoss
from .contrastive import NTXentLoss, SymmetricInfoNCELoss
from .regression import ChamferLoss, MSELoss

__all__ = ["ChamferLoss", "CrossEntropyLoss", "MSELoss", "NTXentLoss", "SymmetricInfoNCELoss"]
