"""Geometry on tensors. Each op has a PyTorch form for any device and a Numba kernel for the CPU."""

from .backend import use_torch_backend
from .camera import Camera
from .chamfer import chamfer_distance
from .neighbors import knn, knn_indices
from .rasterize import rasterize
from .render import render
from .sampling import farthest_point_sample

__all__ = [
    "Camera",
    "chamfer_distance",
    "farthest_point_sample",
    "knn",
    "knn_indices",
    "rasterize",
    "render",
    "use_torch_backend",
]
