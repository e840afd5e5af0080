"""Pictures of points that pass gradients back, to the points' values and to their places."""

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.runtime.devices import autocast

_SHARPNESS = 4.0  # a point that is nearer by the unit ball's radius weighs e⁴ times as much
_OPACITY = 2.0  # of one point in a pixel


def in_views(points: Tensor, azimuths: Tensor, elevations: Tensor) -> Tensor:
    """`[B, N, 3]` points as `[B, V, N, 3]`: to the right, down and into each of `[B, V]` views.

    The angles are in degrees, as for `Camera.orbit`. The origin stays where it is.
    """
    with autocast(points.device, torch.float32):
        azimuths, elevations = (
            angles.float() * (torch.pi / 180) for angles in (azimuths, elevations)
        )
        x, y, flat, z = azimuths.cos(), azimuths.sin(), elevations.cos(), elevations.sin()
        axes = [-y, x, torch.zeros_like(x), z * x, z * y, -flat, -flat * x, -flat * y, -z]
        return points[:, None] @ torch.stack(axes, dim=2).unflatten(2, (3, 3)).mT


def sum_in_pixels(rows: Tensor, columns: Tensor, values: Tensor, size: int) -> Tensor:
    """`[B, C, size, size]` sums of `[B, N, C]` values, at `[B, N]` whole rows and columns.

    Points outside the picture are left out.
    """
    is_inside = (rows >= 0) & (rows < size) & (columns >= 0) & (columns < size)
    pixels = (rows * size + columns).where(is_inside, size**2).long()
    sums = values.new_zeros(values.shape[0], values.shape[2], size**2 + 1)
    sums = sums.scatter_add(2, pixels[:, None].expand(-1, values.shape[2], -1), values.mT)
    return sums[..., :-1].unflatten(2, (size, size))


def widened(sums: Tensor, side: int) -> Tensor:
    """As if each point of `sum_in_pixels` had covered a square of an odd `side`."""
    return sums if side == 1 else side**2 * functional.avg_pool2d(sums, side, 1, side // 2)


def soft_depth(points: Tensor, size: int, values: Tensor | None = None, side: int = 1) -> Tensor:
    """`[B, 1 + C, size, size]` depth pictures on black, in which nearer is brighter.

    Each point is shared among four pixels, and nearer points outweigh those behind them. So a
    picture changes smoothly as the points or the view move.

    Args:
        points: `[B, N, 3]` in a view, as `in_views` gives them. The picture spans -1 to 1.
        values: `[B, N, C]`, which are drawn as further channels.
        side: A point covers a square of so many pixels, an odd number.
    """
    places = (points[..., :2].mT.float() + 1) * (size / 2) - 0.5
    corners, depth = places.detach().floor(), points[..., 2].float().clamp(-1.5, 1.5)
    weights = (-_SHARPNESS * depth).exp()
    planes = [torch.ones_like(weights), weights, weights * (0.6 - 0.4 * depth)]
    planes += [] if values is None else [weights * plane for plane in values.float().unbind(dim=2)]
    # [B, 2, N] along each axis: the two pixels and their shares.
    columns, rows = torch.stack([corners, corners + 1], dim=2).unbind(dim=1)
    across, down = torch.stack([1 - places + corners, places - corners], dim=2).unbind(dim=1)
    shares = down[:, :, None] * across[:, None]
    rows, columns = rows[:, :, None].expand_as(shares), columns[:, None].expand_as(shares)
    parts = torch.stack(planes, dim=1)[:, :, None, None] * shares[:, None]
    sums = sum_in_pixels(rows.flatten(1), columns.flatten(1), parts.flatten(2).mT, size)
    sums = widened(sums, side)
    coverage = 1 - (-_OPACITY * sums[:, :1]).exp()
    return sums[:, 2:] * (coverage / (sums[:, 1:2] + 1e-6))
