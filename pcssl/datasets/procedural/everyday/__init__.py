"""Generated objects of many everyday kinds, for pre-training without any dataset."""

from .dataset import EverydayShapes

__all__ = ["EverydayShapes"]
