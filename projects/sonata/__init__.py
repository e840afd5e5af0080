"""Sonata (Wu et al., 2025): self-distillation on scenes, also with Concerto's image loss."""

from .images import ImageDistillation
from .prototypes import PrototypeHead
from .task import Sonata

__all__ = ["ImageDistillation", "PrototypeHead", "Sonata"]
