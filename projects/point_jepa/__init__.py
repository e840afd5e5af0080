"""Point-JEPA: predict an EMA teacher's features of some runs of patches from another run."""

from .predictor import TokenPredictor
from .task import PointJEPA

__all__ = ["PointJEPA", "TokenPredictor"]
