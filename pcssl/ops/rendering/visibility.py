"""What a scanner would see of a cloud."""

import math

import torch
from torch import Tensor


def visible_from(points: Tensor, eye: Tensor, degrees: float = 1.5, depth: float = 0.15) -> Tensor:
    """The `[N]` mask of the `[N, 3]` points that are not occluded, seen from the `[3]` `eye`.

    Args:
        degrees: The angular width of a ray. Only surfaces denser than the rays occlude.
        depth: A point is occluded by one on its ray that is nearer by this share of the distance.
    """
    x, y, z = (points - eye).T
    flat, step = x.hypot(y), math.radians(degrees)
    distances, num_bins = flat.hypot(z), math.ceil(2 * math.pi / step) + 1
    azimuth_bin, elevation_bin = (
        ((angle.nan_to_num(0) + math.pi) / step).long() for angle in (y.atan2(x), z.atan2(flat))
    )
    rays = elevation_bin * num_bins + azimuth_bin
    nearest = points.new_full((num_bins**2,), torch.inf).scatter_reduce_(0, rays, distances, "amin")
    return ~(distances * (1 - depth) > nearest[rays])
