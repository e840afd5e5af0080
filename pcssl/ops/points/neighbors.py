"""Exact nearest neighbours."""

import numpy as np
import torch
from torch import Tensor

from pcssl.runtime.devices import autocast

from ..kernels.dispatch import kernel_op, launch, uses_kernels, uses_numba
from ..kernels.self_check import checked_kernel
from .kd_tree import QUERY_WORK, Tree
from .neighbor_search import allocate_indices, in_blocks, search, triton_search
from .packing import Offsets, squared_distances

# From these sizes on, building a k-d tree is faster than the exhaustive search.
_MIN_POINTS_FOR_TREE, _MIN_QUERIES_FOR_TREE = 2048, 128
_MANY_QUERIES = 100_000  # which repay the tree of any cloud, and threads can share them
_MAX_IN_REGISTERS = 16_384


def knn(
    query: Tensor,
    points: Tensor,
    k: int,
    query_offsets: Offsets | None = None,
    offsets: Offsets | None = None,
) -> tuple[Tensor, Tensor]:
    """Euclidean distances (differentiable, float32) and indices, laid out as in `knn_indices`."""
    indices = knn_indices(query, points, k, query_offsets, offsets)
    needs_grad = torch.is_grad_enabled() and (query.requires_grad or points.requires_grad)
    if uses_numba(points) and not needs_grad:
        return _distances(query.detach().float(), points.detach().float(), indices).sqrt_(), indices
    # With the axes first, every operation runs along contiguous rows.
    axes, origins = points.float().transpose(-1, -2), query.float().transpose(-1, -2)
    gather_index = indices.flatten(-2).unsqueeze(-2).expand(*axes.shape[:-1], -1)
    x, y, z = (axes.gather(-1, gather_index).unflatten(-1, (-1, k)) - origins[..., None]).unbind(-3)
    squared = x * x + y * y + z * z
    same = squared == 0  # where the root has no gradient
    return squared.masked_fill(same, 1).sqrt().masked_fill(same, 0), indices


@kernel_op("knn_distances")
def _distances(query: Tensor, points: Tensor, indices: Tensor) -> Tensor:
    """Squared distances to the neighbours, without gathering their coordinates."""
    from ..kernels.numba_exhaustive import measure_neighbors

    out = query.new_empty(indices.shape)
    dense = [x if query.ndim == 3 else x[None] for x in (query, points, indices, out)]
    launch(measure_neighbors, dense[0].shape[1], 8 * out.numel(), *dense)
    return out


torch.library.register_fake(
    _distances, lambda query, points, indices: query.new_empty(indices.shape)
)


def knn_indices(
    query: Tensor,
    points: Tensor,
    k: int,
    query_offsets: Offsets | None = None,
    offsets: Offsets | None = None,
) -> Tensor:
    """The `k` points nearest to each query, nearest first.

    Ties go to the lower index. A cloud of fewer than `k` points repeats its farthest.

    Args:
        query: `[B, M, 3]`, or `[queries, 3]` with `query_offsets` `[B + 1]`.
        points: `[B, N, 3]`, or `[points, 3]` with `offsets` `[B + 1]`.

    Returns:
        `[B, M, k]` indices within each cloud, or for packed input `[queries, k]` rows of `points`.
    """
    return search(query, points, k, query_offsets, offsets, _search, _search_torch)


def feature_neighbors(features: Tensor, k: int) -> Tensor:
    """`[B, N, k]`: for each row of `[B, N, C]`, its cloud's nearest rows, itself included.

    This ranks by matrix products, so unlike `knn_indices` it may order near ties either way.
    """
    size, rows = features.shape[1], []
    # A CPU is fastest on blocks that fit in its cache, and a GPU on few launches.
    cost = 16 * size if features.is_cpu else size // 4
    with autocast(features.device, torch.float32):
        for clouds in in_blocks(features.detach().float(), cost * size, dim=0):
            half_norms = clouds.square().sum(dim=2)[:, None] / 2
            blocks = [
                _largest(torch.baddbmm(half_norms, block, clouds.mT, beta=-1), k)
                for block in in_blocks(clouds, cost, dim=1)
            ]
            rows.append(torch.cat(blocks, dim=1))
    return torch.cat(rows)


def _largest(values: Tensor, k: int) -> Tensor:
    if uses_kernels(values) and (values.is_cpu or values.shape[2] <= _MAX_IN_REGISTERS):
        return _largest_in_rows(values, k)
    return _largest_torch(values, k)


def _largest_torch(values: Tensor, k: int) -> Tensor:
    size = values.shape[2]
    slots = torch.arange(k, device=values.device).clamp(max=size - 1)
    return values.topk(min(k, size), dim=2).indices[..., slots]


@kernel_op("largest_in_rows")
def _largest_in_rows(values: Tensor, k: int) -> Tensor:
    from ..kernels.numba_exhaustive import largest_in_rows

    rows, columns = values.flatten(0, 1), _allocate_columns(values, k)
    launch(largest_in_rows, len(rows), 4 * rows.numel(), rows, columns.flatten(0, 1))
    return columns


def _probe(values: Tensor, k: int) -> tuple[Tensor, int]:
    size = values.shape[2]
    distinct = torch.randperm(3 * size, generator=torch.Generator().manual_seed(0)) - 2 * size
    return distinct.view(1, 3, size).to(values), k


_largest_triton = checked_kernel(
    "triton_graphs", "largest_in_rows", _largest_torch, _probe, lambda rows, k: (rows.shape[2], k)
)
torch.library.register_kernel(_largest_in_rows, "cuda", _largest_triton)


@torch.library.register_fake(_largest_in_rows)
def _allocate_columns(values: Tensor, k: int) -> Tensor:
    return values.new_empty(*values.shape[:2], k, dtype=torch.long)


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


@kernel_op("knn")
def _search(
    query: Tensor, query_offsets: Tensor, points: Tensor, offsets: Tensor, k: int, most_queries: int
) -> Tensor:
    from ..kernels import numba_exhaustive, numba_kd_tree

    indices = allocate_indices(query, query_offsets, points, offsets, k)
    clouds, arguments = len(offsets) - 1, (query, query_offsets, points, offsets, indices)
    least_points = _MIN_POINTS_FOR_TREE if most_queries < _MANY_QUERIES else 0
    if most_queries < _MIN_QUERIES_FOR_TREE or int(offsets.diff().max()) < least_points:
        work = len(query) * len(points) // max(1, clouds)
        launch(numba_exhaustive.nearest_neighbors, clouds, work, *arguments)
    elif clouds >= torch.get_num_threads():
        launch(numba_kd_tree.nearest_in_clouds, clouds, QUERY_WORK * len(query), *arguments)
    else:  # the threads share each cloud's queries
        counts, sizes = query_offsets.diff().tolist(), offsets.diff().tolist()
        parts = query.split(counts), points.split(sizes), indices.split(counts)
        for queries, cloud, out in zip(*parts, strict=True):
            Tree(cloud.numpy(), np.float32).nearest(queries.numpy(), k, out.numpy())
    return indices


torch.library.register_kernel(_search, "cuda", triton_search("knn", _search_torch))
torch.library.register_fake(_search, allocate_indices)
