"""Losses. Each reduces in float32, whatever the precision of its inputs."""

from .regression import MSELoss

__all__ = ["MSELoss"]
