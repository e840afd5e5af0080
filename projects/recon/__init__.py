"""ReCon: masked autoencoding, while queries distil an image model and a text model."""

from .backbone import ReConTransformer
from .task import ReCon
from .teachers import CoarsePixels, TextModel, WordCodes

__all__ = ["CoarsePixels", "ReCon", "ReConTransformer", "TextModel", "WordCodes"]
