"""Networks from clouds to features."""

from .base import Backbone, PatchBackbone, build_backbone
from .dgcnn import DGCNN
from .point_transformer_v3 import PointTransformerV3
from .pointnet import PointNet
from .pointnet2 import PointNet2
from .pointnext import PointNeXt
from .rgcnn import RGCNN
from .scene_transformer import SceneTransformer
from .sonata import SonataEncoder
from .sparse import VoxelBackbone
from .sparse_encoder import SparseEncoder
from .sparse_unet import SparseUNet
from .transformer import PointTransformer

__all__ = [
    "DGCNN",
    "RGCNN",
    "Backbone",
    "PatchBackbone",
    "PointNeXt",
    "PointNet",
    "PointNet2",
    "PointTransformer",
    "PointTransformerV3",
    "SceneTransformer",
    "SonataEncoder",
    "SparseEncoder",
    "SparseUNet",
    "VoxelBackbone",
    "build_backbone",
]
