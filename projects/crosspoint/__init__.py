"""CrossPoint: contrast a cloud with another view of itself, and with its picture."""

from . import panels
from .frozen_tower import CrossPointCLIP
from .image_tower import PictureJitter, ResNet
from .joint import CrossPoint
from .renders import ShapeNetRenders

__all__ = ["CrossPoint", "CrossPointCLIP", "PictureJitter", "ResNet", "ShapeNetRenders", "panels"]
