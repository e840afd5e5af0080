"""DepthContrast (Zhang et al., 2021): two views of a scan have the same global feature."""

from .task import DepthContrast

__all__ = ["DepthContrast"]
