"""PointNet++'s ball query."""

import torch
from torch import Tensor

from ..kernels.dispatch import kernel_op, launch
from .neighbor_search import allocate_indices, in_blocks, search, triton_search
from .packing import Offsets, squared_distances


def ball_query(
    query: Tensor,
    points: Tensor,
    radius: float,
    k: int,
    query_offsets: Offsets | None = None,
    offsets: Offsets | None = None,
) -> Tensor:
    """The first `k` points, in index order, that lie strictly within `radius` of each query.

    Spare slots repeat the first hit, and an empty ball holds its cloud's first point. Layouts are
    those of `knn_indices`.
    """
    if not radius > 0:
        raise ValueError(f"radius must be positive, not {radius}")
    return search(query, points, k, query_offsets, offsets, _query, _query_torch, radius**2)


def _query_torch(query: Tensor, points: Tensor, k: int, squared_radius: float) -> Tensor:
    clouds, size = points.shape[:2]
    indices = torch.arange(size, device=points.device)
    blocks = []
    for block in in_blocks(query, clouds * size, dim=1):
        hits = indices.where(squared_distances(block, points) < squared_radius, size)
        hits = torch.nn.functional.pad(hits, (0, max(0, k - size)), value=size)
        hits = hits.topk(k, dim=2, largest=False).values
        blocks.append(hits.where(hits < size, hits[..., :1] % size))
    return torch.cat(blocks, dim=1)


@kernel_op("ball_query")
def _query(
    query: Tensor,
    query_offsets: Tensor,
    points: Tensor,
    offsets: Tensor,
    k: int,
    most_queries: int,
    squared_radius: float,
) -> Tensor:
    from ..kernels.numba_exhaustive import points_in_balls

    indices = allocate_indices(query, query_offsets, points, offsets, k)
    clouds = len(offsets) - 1
    work = len(query) * len(points) // max(1, clouds)
    packed = (query, query_offsets, points, offsets)
    launch(points_in_balls, clouds, work, *packed, squared_radius, indices)
    return indices


torch.library.register_kernel(_query, "cuda", triton_search("ball_query", _query_torch))
torch.library.register_fake(_query, allocate_indices)
