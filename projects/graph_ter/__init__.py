"""GraphTER: transform some points, and regress how from their features before and after."""

from .decoder import TransformationDecoder
from .task import GraphTER

__all__ = ["GraphTER", "TransformationDecoder"]
