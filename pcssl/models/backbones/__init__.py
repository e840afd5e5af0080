"""Networks from clouds to features."""

from .base import Backbone, PatchBackbone, build_backbone
from .transformer import PointTransformer

__all__ = ["Backbone", "PatchBackbone", "PointTransformer", "build_backbone"]
