"""The two layouts that ops accept: dense `[B, N, 3]`, and packed `[points, 3]` with offsets."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from pcssl.runtime.devices import send

# Validating offsets on a GPU forces a synchronisation. A list avoids it.
Offsets = Tensor | Sequence[int]


def listed(offsets: Offsets) -> list[int]:
    return offsets.tolist() if isinstance(offsets, Tensor) else list(offsets)


def pack(
    points: Tensor, offsets: Offsets | None, name: str = "points"
) -> tuple[Tensor, Tensor, int]:
    """Packed float32 points, their offsets and the largest size. Kernels rely on these checks."""
    if points.ndim != (3 if offsets is None else 2) or points.shape[-1] != 3:
        raise ValueError(
            f"{name} must be [B, N, 3], or [points, 3] with offsets, not {list(points.shape)}"
        )
    if offsets is None:
        if points.shape[1] == 0:
            raise ValueError(f"{name} holds empty clouds")
        starts = torch.arange(points.shape[0] + 1, device=points.device) * points.shape[1]
        return points.flatten(0, 1).float(), starts, points.shape[1]
    bounds = listed(offsets)
    if bounds[0] != 0 or bounds[-1] != len(points) or any(a >= b for a, b in pairwise(bounds)):
        raise ValueError(f"the offsets of {name} must rise strictly from 0 to {len(points)}")
    longest = max([0, *(b - a for a, b in pairwise(bounds))])
    return points.float(), send(offsets, points.device, torch.long), longest


def pad(points: Tensor, offsets: Tensor) -> Tensor:
    """Packed clouds as `[B, longest, ...]`, the shorter ones repeating their last point."""
    sizes = offsets.diff()
    columns = torch.arange(int(sizes.max()), device=points.device)
    return points[offsets[:-1, None] + columns.minimum(sizes[:, None] - 1)]


def squared_distances(query: Tensor, points: Tensor) -> Tensor:
    """`[B, M, 3]`, `[B, N, 3]` to `[B, M, N]`, rounded step by step as the kernels do."""
    x, y, z = (query[:, :, None, axis] - points[:, None, :, axis] for axis in range(3))
    return x * x + y * y + z * z
