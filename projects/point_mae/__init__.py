"""Point-MAE: predict the points of hidden patches from the few that are visible."""

from . import panels
from .decoder import PatchDecoder
from .task import PointMAE

__all__ = ["PatchDecoder", "PointMAE", "panels"]
