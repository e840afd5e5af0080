"""Normals from the spread of each point's neighbours."""

import torch
from torch import Tensor
from torch.nn import functional

from .neighbors import gather, knn_indices
from .packing import Offsets

_SQUARINGS = 8


def estimate_normals(points: Tensor, k: int = 16, offsets: Offsets | None = None) -> Tensor:
    """Unit vectors, laid out like `points`, along which the `k` nearest vary least.

    Their sign is arbitrary. Where those lie on a line or in one place, the normal is 0.
    """
    points = points.detach().float()
    rows = knn_indices(points, points, k, offsets, offsets)
    near = gather(points, rows) if offsets is None else points[rows]
    near = near - near.mean(dim=-2, keepdim=True)
    covariance = _unit(_gram(near))
    # The adjugate's largest eigenvector is the covariance's smallest. Repeated squaring isolates it
    # without an eigensolver, which would synchronise with the GPU.
    matrix = torch.linalg.cross(covariance.roll(-1, dims=-2), covariance.roll(1, dims=-2))
    is_flat = matrix.diagonal(dim1=-2, dim2=-1).sum(dim=-1, keepdim=True) > 1e-6
    matrix = matrix * is_flat[..., None]
    for _ in range(_SQUARINGS):
        matrix = _gram(_unit(matrix))
    longest = matrix.diagonal(dim1=-2, dim2=-1).argmax(dim=-1)[..., None, None]
    return functional.normalize(matrix.take_along_dim(longest, dim=-2)[..., 0, :], dim=-1)


def _gram(rows: Tensor) -> Tensor:
    """`rowsᵀ rows`, without a matmul, which autocast would run in low precision."""
    return (rows[..., :, None] * rows[..., None, :]).sum(dim=-3)


def _unit(matrices: Tensor) -> Tensor:
    traces = matrices.diagonal(dim1=-2, dim2=-1).sum(dim=-1)[..., None, None]
    return matrices / traces.clamp(min=1e-30)
