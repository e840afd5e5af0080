"""Pictures of clouds, and the pretrained image models that look at them."""

from .frozen import Frozen, loading_pretrained
from .image_models import ImageModel, TimmModel, TransformersModel
from .pictures import Pictures

__all__ = [
    "Frozen",
    "ImageModel",
    "Pictures",
    "TimmModel",
    "TransformersModel",
    "loading_pretrained",
]
