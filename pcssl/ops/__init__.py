"""Geometry on batches of tensors, for any device, and graphs on single clouds as arrays."""

from .filtering.denoising import denoise, estimate_noise
from .filtering.downsampling import downsample, voxel_downsample
from .filtering.graphs import knn_graph, laplacian, radius_graph
from .filtering.outliers import find_outliers
from .filtering.spectral import (
    FourierBasis,
    chebyshev_filter,
    fourier_basis,
    haar_filter,
    ideal_filter,
    largest_frequency,
    regularize,
)
from .filtering.surfaces import high_pass, low_pass, oriented_normals, unoriented_normals
from .kernels.dispatch import use_torch_backend
from .points.assignment import linear_assignment
from .points.ball_query import ball_query
from .points.boxes import box_giou, box_iou, box_nms, points_in_boxes, rows_in_boxes
from .points.chamfer import chamfer_distance
from .points.components import touching_groups
from .points.interpolation import interpolate
from .points.neighbors import feature_neighbors, knn, knn_indices
from .points.normals import estimate_normals
from .points.pooling import linear_max
from .points.sampling import farthest_point_sample
from .points.smoothing import smooth_bilateral
from .rendering.camera import Camera
from .rendering.rasterize import rasterize
from .rendering.render import render
from .rendering.visibility import visible_from
from .rendering.x_ray import x_ray
from .sparse.conv import sparse_conv, submanifold_conv
from .sparse.rulebooks import Rulebook, strided_rulebook
from .sparse.voxels import Grid, grid_pool, voxelize

__all__ = [
    "Camera",
    "FourierBasis",
    "Grid",
    "Rulebook",
    "ball_query",
    "box_giou",
    "box_iou",
    "box_nms",
    "chamfer_distance",
    "chebyshev_filter",
    "denoise",
    "downsample",
    "estimate_noise",
    "estimate_normals",
    "farthest_point_sample",
    "feature_neighbors",
    "find_outliers",
    "fourier_basis",
    "grid_pool",
    "haar_filter",
    "high_pass",
    "ideal_filter",
    "interpolate",
    "knn",
    "knn_graph",
    "knn_indices",
    "laplacian",
    "largest_frequency",
    "linear_assignment",
    "linear_max",
    "low_pass",
    "oriented_normals",
    "points_in_boxes",
    "radius_graph",
    "rasterize",
    "regularize",
    "render",
    "rows_in_boxes",
    "smooth_bilateral",
    "sparse_conv",
    "strided_rulebook",
    "submanifold_conv",
    "touching_groups",
    "unoriented_normals",
    "use_torch_backend",
    "visible_from",
    "voxel_downsample",
    "voxelize",
    "x_ray",
]
