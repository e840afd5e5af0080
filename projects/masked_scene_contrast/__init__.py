"""Masked Scene Contrast (Wu et al., 2023): contrast between masked views, and reconstruction."""

from .task import MaskedSceneContrast

__all__ = ["MaskedSceneContrast"]
