"""Geometry on tensors. Each op has a PyTorch form for any device beside its kernels."""

from .backend import use_torch_backend
from .ball import ball_query
from .camera import Camera
from .chamfer import chamfer_distance
from .interpolation import interpolate
from .neighbors import feature_neighbors, knn, knn_indices
from .pooling import linear_max
from .rasterize import rasterize
from .render import render
from .sampling import farthest_point_sample

__all__ = [
    "Camera",
    "ball_query",
    "chamfer_distance",
    "farthest_point_sample",
    "feature_neighbors",
    "interpolate",
    "knn",
    "knn_indices",
    "linear_max",
    "rasterize",
    "render",
    "use_torch_backend",
]
