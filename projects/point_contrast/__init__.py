"""PointContrast (Xie et al., 2020): the same point of a scene has the same feature in two views."""

from .losses import HardestContrastiveLoss, SceneContextLoss
from .task import PointContrast

__all__ = ["HardestContrastiveLoss", "PointContrast", "SceneContextLoss"]
