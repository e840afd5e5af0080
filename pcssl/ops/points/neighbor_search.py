"""What the searches for `k` points around each query share: layouts and the choice of back end."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..kernels.dispatch import uses_kernels
from ..kernels.self_check import passes, probe_clouds
from .packing import Offsets, pack

# The PyTorch forms hold this many distances at a time.
_BLOCK = 1 << 24

Twin = Callable[..., Tensor]  # dense query and points, k, and the op's own settings


def search(
    query: Tensor,
    points: Tensor,
    k: int,
    query_offsets: Offsets | None,
    offsets: Offsets | None,
    kernel: Callable[..., Tensor],
    twin: Twin,
    *settings: float,
) -> Tensor:
    """`[B, M, k]` indices within each cloud, or if packed `[queries, k]` rows of `points`."""
    packed_query, query_bounds, most = pack(query.detach(), query_offsets, "query")
    packed, bounds, _ = pack(points.detach(), offsets)
    if query.ndim != points.ndim or query_bounds.shape != bounds.shape:
        raise ValueError("query and points must hold as many clouds, both dense or both packed")
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    if uses_kernels(points):
        indices = kernel(packed_query, query_bounds, packed, bounds, k, most, *settings)
    elif offsets is None:
        return twin(query.detach().float(), points.detach().float(), k, *settings)
    else:
        indices = _packed(twin, packed_query, query_bounds, packed, bounds, k, *settings)
    if offsets is None:
        return indices.view(*query.shape[:2], k)
    firsts = bounds[:-1].repeat_interleave(query_bounds.diff(), output_size=len(indices))
    return indices + firsts[:, None]


def triton_search(op: str, twin: Twin) -> Callable[..., Tensor]:
    """The CUDA kernel of a search, which gives way to its `twin` unless it agrees with it."""

    def kernel(*arguments: Any) -> Tensor:
        from ..kernels import triton_kernels

        return triton_kernels.search(*arguments)

    def run(
        query: Tensor,
        query_offsets: Tensor,
        points: Tensor,
        offsets: Tensor,
        k: int,
        most_queries: int,
        *settings: float,
    ) -> Tensor:
        def agrees() -> bool:
            device, radius = points.device, [0.0625] * len(settings)
            probe = (*probe_clouds([20, 3, 1], device), *probe_clouds([300, 150, 2], device), k)
            return kernel(*probe, 20, *radius).equal(_packed(twin, *probe, *radius))

        given = (query, query_offsets, points, offsets, k)
        if passes(op, lambda: k, points.device, agrees):
            return kernel(*given, most_queries, *settings)
        return _packed(twin, *given, *settings)

    return run


def _packed(
    twin: Twin,
    query: Tensor,
    query_offsets: Tensor,
    points: Tensor,
    offsets: Tensor,
    k: int,
    *settings: float,
) -> Tensor:
    sizes = [[b - a for a, b in pairwise(each.tolist())] for each in (query_offsets, offsets)]
    if all(len(set(each)) == 1 for each in sizes):
        dense = (each.reshape(len(offsets) - 1, -1, 3) for each in (query, points))
        return twin(*dense, k, *settings).flatten(0, 1)
    clouds = zip(query.split(sizes[0]), points.split(sizes[1]), strict=True)
    return torch.cat([twin(own[None], cloud[None], k, *settings)[0] for own, cloud in clouds])


def in_blocks(values: Tensor, cost: int, dim: int) -> tuple[Tensor, ...]:
    """Split along `dim`, where each slice takes `cost` distances. An export keeps it whole."""
    if torch.compiler.is_exporting():
        return (values,)
    return values.split(max(1, _BLOCK // max(1, cost)), dim)


def allocate_indices(
    query: Tensor, query_offsets: Tensor, points: Tensor, offsets: Tensor, k: int, *settings: float
) -> Tensor:
    return offsets.new_empty(query.shape[0], k)
