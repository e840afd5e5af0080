"""Pictures of point clouds."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcssl.runtime.devices import runs_ahead, send

from ..points.neighbors import knn
from ..points.packing import Offsets, listed, pack
from .camera import Camera
from .rasterize import rasterize

# Towards the light, in the camera's axes: from the upper left, behind the viewer.
_LIGHT = (-0.35, -0.6, -0.72)


def render(
    points: Tensor,
    camera: Camera | Sequence[Camera],
    size: int = 64,
    radius: float | None = None,
    solid: bool = True,
    relief: float = 0.5,
    colors: Tensor | None = None,
    offsets: Offsets | None = None,
) -> Tensor:
    """Draw each cloud as shaded, depth-tested splats on white.

    Args:
        points: `[B, N, 3]`, or `[points, 3]` with `offsets` `[B + 1]`.
        camera: One camera, or one for each cloud with the same fov and distance to the target.
        radius: The splats' radius, in the units of the points. By default it is wide enough to
            close the gaps between each cloud's points.
        solid: Merge the splats into a surface, and trim the width that they add to its outline.
        relief: The share of the shade that comes from a light on the surface. The rest comes
            from depth: nearer is darker.
        colors: RGB from 0 to 1, laid out like `points`. Grey without.

    Returns:
        `[B, 3, size, size]` float32, from 0 to 1.
    """
    packed, bounds, longest = pack(points.detach(), offsets)
    offsets = range(0, len(packed) + 1, longest) if offsets is None else listed(offsets)
    sizes, device = bounds.diff(), packed.device
    cameras = [camera] * len(sizes) if isinstance(camera, Camera) else camera
    lenses = [(view.focal_length(size), math.dist(view.eye, view.target)) for view in cameras]
    if len(cameras) != len(sizes) or not np.allclose(lenses, lenses[0]):
        raise ValueError("each cloud needs a camera, all with the same fov and distance")
    focal, target_distance = lenses[0]
    pixel_width = target_distance / focal
    widest = size * pixel_width / 16 if radius is None else radius
    if radius is None:
        radii = (1.4 * _spacing(packed, offsets)).clamp(max=widest)
    else:
        radii = packed.new_full(sizes.shape, radius)

    distinct = {id(view): view for view in cameras}
    poses = {key: np.vstack([view.eye, view.axes()]).T for key, view in distinct.items()}
    pose = send(np.stack([poses[id(view)] for view in cameras]), device, torch.float32)
    cloud = torch.repeat_interleave(sizes, output_size=len(packed))
    point_radii, point_poses = radii[cloud], pose.index_select(0, cloud)  # [points, xyz, 4]
    x, y, z = ((packed - point_poses[..., 0])[..., None] * point_poses[..., 1:]).unbind(dim=1)
    right, down, distance = (x + y + z).unbind(dim=1)
    scale = (focal / distance).where(distance > point_radii, 0.0)  # pixels per unit
    # A splat narrower than a pixel's diagonal could fall between pixel centres.
    pixels = (point_radii * scale).clamp(min=0.71).where(scale > 0, 0.0)
    column, row = size / 2 + right * scale, size / 2 + down * scale
    bulge = (0.1 if solid else 0.5) * point_radii / pixels**2
    winner, depth = rasterize(
        torch.stack([column, row, distance, pixels, bulge], dim=1), offsets, size
    )

    depth = (depth[:, None] - target_distance) / pixel_width
    if solid:
        steps = (0.72 * radii / pixel_width - 0.4).floor()
        most = 0.72 * widest / pixel_width if runs_ahead(device) else steps.max()
        depth = _erode(depth, steps, int(most))
    covered = depth.isfinite()
    surface = _smooth(depth.where(covered, 0.0), covered, max(1, round(size / 40)) if solid else 1)
    fog = (0.5 + surface / size).clamp(0, 1)
    shade = 0.05 + 0.8 * ((1 - relief) * fog + relief * _lighting(surface))
    if colors is None:
        return shade.where(covered, 1.0).repeat(1, 3, 1, 1)
    paint = colors.reshape(-1, 3).float()[winner.clamp(min=0) + bounds[:-1, None, None]]
    return (paint.permute(0, 3, 1, 2) * (0.5 + shade / 2)).where(covered, 1.0)


def _spacing(points: Tensor, offsets: Offsets, probes: int = 64) -> Tensor:
    """`[B]`: the typical distance from a point to its fourth neighbour."""
    slots, bounds = torch.arange(probes, device=points.device), send(offsets, points.device)
    query = points[bounds[:-1, None] + slots * bounds.diff()[:, None] // probes].flatten(0, 1)
    distances, _ = knn(query, points, 5, range(0, len(query) + 1, probes), offsets)
    return distances[:, -1].view(-1, probes).sort(dim=1).values[:, (probes - 1) // 2]


def _erode(depth: Tensor, steps: Tensor, max_steps: int) -> Tensor:
    """Let the farther depth spread by `steps` pixels in each picture, in an octagon."""
    for step in range(max_steps):
        padded = functional.pad(depth, (1, 1, 1, 1), value=-torch.inf)
        across = padded[..., :-2].maximum(padded[..., 1:-1]).maximum(padded[..., 2:])
        ends = across if step % 2 else padded[..., 1:-1]
        spread = across[:, :, 1:-1].maximum(ends[:, :, :-2]).maximum(ends[:, :, 2:])
        depth = spread.where(steps[:, None, None, None] > step, depth)
    return depth


def _smooth(values: Tensor, covered: Tensor, reach: int) -> Tensor:
    """Average over the covered pixels within `reach`, with tent-shaped weights."""
    both = torch.cat([values, covered.float()], dim=1)
    size = values.shape[-1]
    for axis, padding in ((3, (reach, reach)), (2, (0, 0, reach, reach))):
        padded = functional.pad(both, padding)
        both = torch.zeros_like(both)
        for shift in range(2 * reach + 1):
            both.add_(padded.narrow(axis, shift, size), alpha=reach + 1 - abs(shift - reach))
    return both[:, :1] / both[:, 1:].clamp(min=1e-6)


def _lighting(depth: Tensor) -> Tensor:
    """Lambert's shading of a depth map whose unit is the pixel."""
    slope_down, slope_right = torch.gradient(depth, dim=(2, 3))
    facing = slope_right * _LIGHT[0] + slope_down * _LIGHT[1] - _LIGHT[2]
    return (facing / (1 + slope_right**2 + slope_down**2).sqrt()).clamp(0, 1)
