"""I2P-MAE: an image model chooses what Point-M2AE sees, and gives it features to predict."""

from .maps import PixelCells
from .task import I2PMAE

__all__ = ["I2PMAE", "PixelCells"]
