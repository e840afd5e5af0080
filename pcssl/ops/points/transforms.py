"""Moving the points of each packed cloud by its own matrix or field."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pcssl.runtime.devices import send
from pcssl.structures.point_batch import bounds_of

from ..kernels.dispatch import launch, uses_numba


def map_clouds(points: Tensor, sizes: Sequence[int], matrices: Tensor) -> Tensor:
    """`[points, 3]`, each cloud multiplied by its `[3, 3]` matrix, without autocast."""
    if _suits_numba(points, matrices):
        return _by_numba("map_clouds", points, sizes, matrices)
    with torch.autocast(points.device.type, enabled=False):
        if all(size == sizes[0] for size in sizes):
            return (points.unflatten(0, (len(matrices), -1)) @ matrices.mT).flatten(0, 1)
        clouds = zip(points.split(list(sizes)), matrices, strict=True)
        return torch.cat([cloud @ matrix.T for cloud, matrix in clouds])


def interpolate_grids(points: Tensor, sizes: Sequence[int], grids: Tensor) -> Tensor:
    """`[points, 3]`: the trilinear values of each cloud's grid, at points that count in its cells.

    Args:
        grids: `[B, S, S, S, 3]`, where S is a power of two. Each repeats along every axis.
    """
    if _suits_numba(points, grids):
        return _by_numba("interpolate_grids", points, sizes, grids)
    steps, axes = grids.shape[1], points.T.contiguous()
    rows = torch.arange(len(sizes), dtype=torch.int32, device=points.device)
    rows = rows.repeat_interleave(send(sizes, points.device), output_size=len(points))[None]
    weights = torch.ones_like(axes[:1])
    # Each axis doubles the corners, as their rows in the grids and their weights.
    for cells, shares in zip(axes.floor().int(), axes - axes.floor(), strict=True):
        rows = (rows[:, None] * steps + (torch.stack([cells, cells + 1]) & steps - 1)).flatten(0, 1)
        weights = (weights[:, None] * torch.stack([1 - shares, shares])).flatten(0, 1)
    return (grids.flatten(0, 3)[rows] * weights[..., None]).sum(dim=0)


def _suits_numba(*tensors: Tensor) -> bool:
    return not torch.compiler.is_compiling() and all(
        uses_numba(tensor) and tensor.dtype == torch.float32 and not tensor.requires_grad
        for tensor in tensors
    )


def _by_numba(kernel: str, points: Tensor, sizes: Sequence[int], of_clouds: Tensor) -> Tensor:
    from ..kernels import numba_transforms

    if points.shape != (sum(sizes), 3) or len(of_clouds) != len(sizes):
        raise ValueError(f"{list(points.shape)} points do not fit {len(of_clouds)} clouds")
    out, offsets = torch.zeros_like(points.contiguous()), np.array(bounds_of(sizes))
    arguments = points, offsets, of_clouds, out
    launch(getattr(numba_transforms, kernel), len(sizes), points.numel(), *arguments)
    return out
