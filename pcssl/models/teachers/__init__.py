"""Rendered views of clouds, and the frozen pretrained image models that encode them."""

from .album import Album, Viewer
from .frozen import Frozen, loading_pretrained
from .image_models import CLIPImageTower, ImageModel, TimmModel, TransformersModel
from .pictures import Pictures

__all__ = [
    "Album",
    "CLIPImageTower",
    "Frozen",
    "ImageModel",
    "Pictures",
    "TimmModel",
    "TransformersModel",
    "Viewer",
    "loading_pretrained",
]
