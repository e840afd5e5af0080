"""MaskPoint: from a few visible patches, classify query points as on or off the surface."""

from .decoder import OccupancyDecoder
from .task import MaskPoint

__all__ = ["MaskPoint", "OccupancyDecoder"]
