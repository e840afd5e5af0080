"""Rotation3D: classify which of a few fixed rotations was applied to a cloud."""

from .task import Rotation3D

__all__ = ["Rotation3D"]
