"""Networks from clouds to features."""

from .base import Backbone, PatchBackbone, build_backbone
from .dgcnn import DGCNN
from .image_networks import NarrowResNet, TimmNetwork
from .multi_scale import MultiScaleTransformer
from .multi_view import MVCNN, MVTN
from .patch_graph import PatchGraphNet
from .point_cnn import PointCNN
from .point_mlp import PointMLP
from .point_to_pixel import P2P
from .point_transformer_v3 import PointTransformerV3
from .pointnet import PointNet
from .pointnet2 import PointNet2
from .pointnext import PointNeXt
from .rgcnn import RGCNN
from .scene_transformer import SceneTransformer
from .simple_view import SimpleView
from .sonata import SonataEncoder
from .sparse import VoxelBackbone
from .sparse_encoder import SparseEncoder
from .sparse_unet import SparseUNet
from .transformer import PointTransformer

__all__ = [
    "DGCNN",
    "MVCNN",
    "MVTN",
    "P2P",
    "RGCNN",
    "Backbone",
    "MultiScaleTransformer",
    "NarrowResNet",
    "PatchBackbone",
    "PatchGraphNet",
    "PointCNN",
    "PointMLP",
    "PointNeXt",
    "PointNet",
    "PointNet2",
    "PointTransformer",
    "PointTransformerV3",
    "SceneTransformer",
    "SimpleView",
    "SonataEncoder",
    "SparseEncoder",
    "SparseUNet",
    "TimmNetwork",
    "VoxelBackbone",
    "build_backbone",
]
