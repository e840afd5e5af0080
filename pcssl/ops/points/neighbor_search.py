"""Shared by kNN and ball query: the input layouts, and the choice of back end."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..kernels.dispatch import uses_kernels
from ..kernels.self_check import kernel_is_verified, probe_clouds
from .packing import Offsets, pack

# The PyTorch forms hold this many distances at a time.
_BLOCK = 1 << 24

Reference = Callable[..., Tensor]  # dense query and points, k, and the op's own settings


def search(
    query: Tensor,
    points: Tensor,
    k: int,
    query_offsets: Offsets | None,
    offsets: Offsets | None,
    kernel: Callable[..., Tensor],
    reference: Reference,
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
        return reference(query.detach().float(), points.detach().float(), k, *settings)
    else:
        indices = _packed(reference, packed_query, query_bounds, packed, bounds, k, *settings)
    if offsets is None:
        return indices.view(*query.shape[:2], k)
    firsts = bounds[:-1].repeat_interleave(query_bounds.diff(), output_size=len(indices))
    return indices + firsts[:, None]


def triton_search(op: str, reference: Reference) -> Callable[..., Tensor]:
    """The CUDA kernel of a search. It falls back to `reference` if it fails its self-check."""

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
            return kernel(*probe, 20, *radius).equal(_packed(reference, *probe, *radius))

        arguments = (query, query_offsets, points, offsets, k)
        if kernel_is_verified(op, lambda: k, points.device, agrees):
            return kernel(*arguments, most_queries, *settings)
        return _packed(reference, *arguments, *settings)

    return run


def _packed(
    reference: Reference,
    query: Tensor,
    query_offsets: Tensor,
    points: Tensor,
    offsets: Tensor,
    k: int,
    *settings: float,
) -> Tensor:
    sizes = query_offsets.diff().tolist(), offsets.diff().tolist()
    if all(len(set(counts)) == 1 for counts in sizes):
        dense = (packed.reshape(len(offsets) - 1, -1, 3) for packed in (query, points))
        return reference(*dense, k, *settings).flatten(0, 1)
    clouds = zip(query.split(sizes[0]), points.split(sizes[1]), strict=True)
    return torch.cat([reference(q[None], p[None], k, *settings)[0] for q, p in clouds])


def in_blocks(values: Tensor, cost: int, dim: int) -> tuple[Tensor, ...]:
    """Split along `dim`, where each slice takes `cost` distances. An export keeps it whole."""
    if torch.compiler.is_exporting():
        return (values,)
    return values.split(max(1, _BLOCK // max(1, cost)), dim)


def allocate_indices(
    query: Tensor, query_offsets: Tensor, points: Tensor, offsets: Tensor, k: int, *settings: float
) -> Tensor:
    return offsets.new_empty(query.shape[0], k)
