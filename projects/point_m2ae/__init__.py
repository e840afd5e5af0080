"""Point-M2AE: masked autoencoding with tokens at three scales."""

from .task import PointM2AE

__all__ = ["PointM2AE"]
