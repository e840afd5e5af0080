"""Networks from clouds to features."""

from .base import Backbone, PatchBackbone, build_backbone
from .dgcnn import DGCNN
from .pointnet import PointNet
from .pointnet2 import PointNet2
from .pointnext import PointNeXt
from .transformer import PointTransformer

__all__ = [
    "DGCNN",
    "Backbone",
    "PatchBackbone",
    "PointNeXt",
    "PointNet",
    "PointNet2",
    "PointTransformer",
    "build_backbone",
]
