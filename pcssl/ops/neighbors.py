"""Exact nearest neighbours."""

import torch
from torch import Tensor

from pcssl.runtime.devices import autocast

from .backend import launch
from .packing import squared_distances
from .searching import allocate_indices, in_blocks, search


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
    return search(query, points, k, query_offsets, offsets, _search_numba, _search_torch)


def feature_neighbors(features: Tensor, k: int) -> Tensor:
    """`[B, N, k]`: for each row of `[B, N, C]`, its cloud's nearest rows, itself included.

    This ranks by matrix products, so unlike `knn_indices` it may order near ties either way.
    """
    size = features.shape[1]
    with autocast(features.device, torch.float32):
        blocks = []
        for block in in_blocks(features.detach().float(), 4 * size * size, dim=0):
            half_norms = block.square().sum(dim=2)[:, None] / 2
            closeness = torch.baddbmm(half_norms, block, block.mT, beta=-1)
            blocks.append(closeness.topk(min(k, size), dim=2).indices)
    return torch.cat(blocks)[..., torch.arange(k, device=features.device).clamp(max=size - 1)]


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """Pick `[B, ...]` indices from `[B, N, C]` values, giving `[B, ..., C]`."""
    columns = indices.flatten(1)[..., None].expand(-1, -1, values.shape[-1])
    return values.gather(1, columns).view(*indices.shape, values.shape[-1])


def _search_torch(query: Tensor, points: Tensor, k: int) -> Tensor:
    clouds, size = points.shape[:2]
    blocks = []
    for block in in_blocks(query, clouds * size, dim=1):
        distances = squared_distances(block, points)
        if k == 1:
            blocks.append(distances.argmin(dim=-1, keepdim=True))
            continue
        slots = torch.arange(k, device=points.device).clamp(max=size - 1)
        if torch.compiler.is_exporting():  # ONNX's TopK gives ties to the lower index
            blocks.append(distances.topk(min(k, size), largest=False).indices[..., slots])
        else:  # PyTorch's would order them arbitrarily
            blocks.append(distances.argsort(dim=-1, stable=True)[..., slots])
    return torch.cat(blocks, dim=1)


@torch.library.custom_op("pcssl::knn", mutates_args=(), device_types="cpu")
def _search_numba(
    query: Tensor, query_offsets: Tensor, points: Tensor, offsets: Tensor, k: int
) -> Tensor:
    from .kernels import nearest_neighbors

    indices = allocate_indices(query, query_offsets, points, offsets, k)
    clouds = len(offsets) - 1
    work = len(query) * len(points) // max(1, clouds)
    launch(nearest_neighbors, clouds, work, query, query_offsets, points, offsets, indices)
    return indices


_search_numba.register_fake(allocate_indices)
