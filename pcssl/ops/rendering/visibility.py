"""What a scanner would see of a cloud."""

import math

import torch
from torch import Tensor


def visible_from(points: Tensor, eye: Tensor, degrees: float = 1.5, depth: float = 0.15) -> Tensor:
    """`[N]`, true for those of `[N, 3]` that no nearer point hides from the `[3]` `eye`.

    Args:
        degrees: The width of a ray. Surfaces hide only if their points are denser than the rays.
        depth: A point is hidden by one on its ray that is nearer by this share of the distance.
    """
    x, y, z = (points - eye).T
    flat, step = x.hypot(y), math.radians(degrees)
    distances, around = flat.hypot(z), math.ceil(2 * math.pi / step) + 1
    turn, rise = (
        ((each.nan_to_num(0) + math.pi) / step).long() for each in (y.atan2(x), z.atan2(flat))
    )
    rays = rise * around + turn
    nearest = points.new_full((around**2,), torch.inf).scatter_reduce_(0, rays, distances, "amin")
    return ~(distances * (1 - depth) > nearest[rays])
