"""Exact nearest neighbours."""

from itertools import pairwise

import torch
from torch import Tensor

from .backend import launch, uses_numba
from .packing import pack, squared_distances

# The PyTorch form holds this many distances at a time.
_BLOCK = 1 << 24


def knn(
    query: Tensor,
    points: Tensor,
    k: int,
    query_offsets: Tensor | None = None,
    offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Euclidean distances (differentiable, float32) and indices, laid out as in `knn_indices`."""
    indices = knn_indices(query, points, k, query_offsets, offsets)
    neighbors = gather(points, indices) if offsets is None else points[indices]
    return (neighbors.float() - query.float().unsqueeze(-2)).norm(dim=-1), indices


def knn_indices(
    query: Tensor,
    points: Tensor,
    k: int,
    query_offsets: Tensor | None = None,
    offsets: Tensor | None = None,
) -> Tensor:
    """The `k` points nearest to each query, nearest first.

    Ties go to the lower index. A cloud of fewer than `k` points repeats its farthest.

    Args:
        query: `[B, M, 3]`, or `[queries, 3]` with `query_offsets` `[B + 1]`.
        points: `[B, N, 3]`, or `[points, 3]` with `offsets` `[B + 1]`.

    Returns:
        `[B, M, k]` indices within each cloud, or for packed input `[queries, k]` rows of `points`.
    """
    packed_query, query_bounds = pack(query.detach(), query_offsets, "query")
    packed, bounds = pack(points.detach(), offsets)
    if query.ndim != points.ndim or query_bounds.shape != bounds.shape:
        raise ValueError("query and points must hold as many clouds, both dense or both packed")
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    if uses_numba(points):
        indices = _search_numba(packed_query, query_bounds, packed, bounds, k)
    elif offsets is None:
        return _search_torch(query.detach().float(), points.detach().float(), k)
    else:
        spans = zip(pairwise(query_bounds.tolist()), pairwise(bounds.tolist()), strict=True)
        indices = torch.cat(
            [
                _search_torch(packed_query[None, a:b], packed[None, c:d], k)[0]
                for (a, b), (c, d) in spans
            ]
        )
    if offsets is None:
        return indices.view(*query.shape[:2], k)
    return indices + bounds[:-1].repeat_interleave(query_bounds.diff())[:, None]


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """Pick `[B, ...]` indices from `[B, N, C]` values, giving `[B, ..., C]`."""
    columns = indices.flatten(1)[..., None].expand(-1, -1, values.shape[-1])
    return values.gather(1, columns).view(*indices.shape, values.shape[-1])


def _search_torch(query: Tensor, points: Tensor, k: int) -> Tensor:
    clouds, size = points.shape[:2]
    blocks = []
    for block in query.split(max(1, _BLOCK // max(1, clouds * size)), dim=1):
        distances = squared_distances(block, points)
        if k == 1:
            blocks.append(distances.argmin(dim=-1, keepdim=True))
        else:  # topk would order ties arbitrarily
            slots = torch.arange(k, device=points.device).clamp(max=size - 1)
            blocks.append(distances.argsort(dim=-1, stable=True)[..., slots])
    return torch.cat(blocks, dim=1)


@torch.library.custom_op("pcssl::knn", mutates_args=(), device_types="cpu")
def _search_numba(
    query: Tensor, query_offsets: Tensor, points: Tensor, offsets: Tensor, k: int
) -> Tensor:
    from .kernels import nearest_neighbors

    indices = _allocate(query, query_offsets, points, offsets, k)
    clouds = len(offsets) - 1
    work = len(query) * len(points) // max(1, clouds)
    launch(nearest_neighbors, clouds, work, query, query_offsets, points, offsets, indices)
    return indices


def _allocate(
    query: Tensor, query_offsets: Tensor, points: Tensor, offsets: Tensor, k: int
) -> Tensor:
    return offsets.new_empty(query.shape[0], k)


_search_numba.register_fake(_allocate)
