"""Depth-tested drawing of round splats."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from pcssl.runtime.devices import send

from ..kernels.dispatch import kernel_op, launch, uses_kernels
from ..kernels.self_check import kernel_is_verified, probe_clouds
from ..points.packing import Offsets, listed

# The PyTorch form holds this many candidate pixels at a time.
_BLOCK = 1 << 23


def rasterize(splats: Tensor, offsets: Offsets, size: int) -> tuple[Tensor, Tensor]:
    """Find the nearest splat at each pixel centre; ties go to the lower index.

    Args:
        splats: `[points, 5]`: column, row, depth, radius in pixels, and the depth gained per
            squared pixel away from the centre. A splat without a positive radius is not drawn.
        offsets: `[B + 1]`.

    Returns:
        `[B, size, size]` indices within each cloud (-1 for none), and depths (infinite for none).
    """
    bounds = listed(offsets)
    rising = bounds[0] == 0 and bounds[-1] == len(splats) and bounds == sorted(bounds)
    if splats.shape[1:] != (5,) or not rising:
        raise ValueError("splats must be [points, 5], with offsets that rise from 0 to their count")
    splats = splats.detach().float()
    center, radius = splats[:, :2], splats[:, 3:4]
    in_view = ((center + radius >= 0) & (center - radius <= size)).all(dim=1)
    splats = splats.where((in_view & splats.isfinite().all(dim=1))[:, None], 0.0)
    draw = _draw if uses_kernels(splats) else _draw_torch
    return draw(splats, send(offsets, splats.device, torch.long), size)


def _blank(splats: Tensor, offsets: Tensor, size: int) -> tuple[Tensor, Tensor]:
    shape = (offsets.shape[0] - 1, size, size)
    return offsets.new_full(shape, -1), splats.new_full(shape, torch.inf)


def _draw_torch(splats: Tensor, offsets: Tensor, size: int) -> tuple[Tensor, Tensor]:
    winner, depth = _blank(splats, offsets, size)
    cloud = torch.repeat_interleave(offsets.diff())
    side = min(size, 2 * math.ceil(splats[:, 3].max().clamp(min=0)) + 2)
    window = torch.arange(side, device=splats.device)
    step = max(1, _BLOCK // side**2)
    for begin, end in pairwise([*range(0, len(splats), step), len(splats)]):
        x, y, z, radius, bulge = splats[begin:end, :, None, None].unbind(dim=1)
        columns = (x - radius).floor().clamp(0, size - side).long() + window
        rows = (y - radius).floor().clamp(0, size - side).long() + window[:, None]
        dx, dy = columns + 0.5 - x, rows + 0.5 - y
        spread = dx * dx + dy * dy
        covered = (spread <= radius * radius) & (radius > 0)
        splat = covered.nonzero()[:, 0] + begin
        pixel = ((cloud[begin:end, None, None] * size + rows) * size + columns)[covered]
        surface = (z + spread * bulge)[covered]

        before = depth.view(-1)[pixel]
        depth.view(-1).scatter_reduce_(0, pixel, surface, "amin")
        wins = (surface < before) & (surface == depth.view(-1)[pixel])
        index = splat - offsets[cloud[splat]]
        winner.view(-1).scatter_reduce_(0, pixel[wins], index[wins], "amin", include_self=False)
    return winner, depth


@kernel_op("rasterize")
def _draw(splats: Tensor, offsets: Tensor, size: int) -> tuple[Tensor, Tensor]:
    from ..kernels.numba_exhaustive import draw_splats

    winner, depth = _blank(splats, offsets, size)
    launch(draw_splats, len(winner), 256 * len(splats), splats, offsets, winner, depth)
    return winner, depth


def _draw_triton(splats: Tensor, offsets: Tensor, size: int) -> tuple[Tensor, Tensor]:
    def kernel(splats: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        from ..kernels.triton_kernels import draw_splats

        winner, depth = _blank(splats, offsets, size)
        draw_splats(splats, offsets, winner, depth)
        return winner, depth

    def agrees() -> bool:
        points, bounds = probe_clouds([70, 40, 1], splats.device)
        probe = torch.cat([size * points[:, :2], points[:, 2:], 3 * points[:, :2]], dim=1), bounds
        return all(map(torch.equal, kernel(*probe), _draw_torch(*probe, size)))

    if kernel_is_verified("rasterize", lambda: size, splats.device, agrees):
        return kernel(splats, offsets)
    return _draw_torch(splats, offsets, size)


torch.library.register_fake(_draw, _blank)


torch.library.register_kernel(_draw, "cuda", _draw_triton)
