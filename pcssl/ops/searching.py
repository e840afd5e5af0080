"""What the searches for `k` points around each query share: layouts and the choice of back end."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from .backend import uses_numba
from .packing import pack

# The PyTorch forms hold this many distances at a time.
_BLOCK = 1 << 24


def search(
    query: Tensor,
    points: Tensor,
    k: int,
    query_offsets: Tensor | None,
    offsets: Tensor | None,
    packed_kernel: Callable[[Tensor, Tensor, Tensor, Tensor, int], Tensor],
    dense_twin: Callable[[Tensor, Tensor, int], Tensor],
) -> Tensor:
    """`[B, M, k]` indices within each cloud, or if packed `[queries, k]` rows of `points`."""
    packed_query, query_bounds = pack(query.detach(), query_offsets, "query")
    packed, bounds = pack(points.detach(), offsets)
    if query.ndim != points.ndim or query_bounds.shape != bounds.shape:
        raise ValueError("query and points must hold as many clouds, both dense or both packed")
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    if uses_numba(points):
        indices = packed_kernel(packed_query, query_bounds, packed, bounds, k)
    elif offsets is None:
        return dense_twin(query.detach().float(), points.detach().float(), k)
    else:
        spans = zip(pairwise(query_bounds.tolist()), pairwise(bounds.tolist()), strict=True)
        indices = torch.cat(
            [
                dense_twin(packed_query[None, a:b], packed[None, c:d], k)[0]
                for (a, b), (c, d) in spans
            ]
        )
    if offsets is None:
        return indices.view(*query.shape[:2], k)
    return indices + bounds[:-1].repeat_interleave(query_bounds.diff())[:, None]


def in_blocks(values: Tensor, cost: int, dim: int) -> tuple[Tensor, ...]:
    """Split along `dim`, where each slice takes `cost` distances. An export keeps it whole."""
    if torch.compiler.is_exporting():
        return (values,)
    return values.split(max(1, _BLOCK // max(1, cost)), dim)


def allocate_indices(
    query: Tensor, query_offsets: Tensor, points: Tensor, offsets: Tensor, k: int, *settings: float
) -> Tensor:
    return offsets.new_empty(query.shape[0], k)
