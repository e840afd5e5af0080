"""TAP, or Take-A-Photo: draw a cloud from any viewpoint, given only its features."""

from .camera import PhotographDecoder
from .panels import photographs
from .task import TAP

__all__ = ["TAP", "PhotographDecoder", "photographs"]
