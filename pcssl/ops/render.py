"""Pictures of point clouds."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .camera import Camera
from .neighbors import knn
from .packing import pack
from .rasterize import rasterize

# Towards the light, in the camera's axes: from the upper left, behind the viewer.
_LIGHT = (-0.35, -0.6, -0.72)


def render(
    points: Tensor,
    camera: Camera,
    size: int = 64,
    radius: float | None = None,
    solid: bool = True,
    relief: float = 0.5,
    colors: Tensor | None = None,
    offsets: Tensor | None = None,
) -> Tensor:
    """Draw each cloud as shaded, depth-tested splats on white.

    Args:
        points: `[B, N, 3]`, or `[points, 3]` with `offsets` `[B + 1]`.
        radius: Of a splat, in the units of the points. By default wide enough to close the gaps
            between each cloud's points.
        solid: Merge the splats into a surface, and trim the width that they add to its outline.
        relief: The share of the shade that comes from a light on the surface. The rest comes
            from depth: nearer is darker.
        colors: RGB from 0 to 1, laid out like `points`. Grey without.

    Returns:
        `[B, 3, size, size]` float32, from 0 to 1.
    """
    packed, bounds, _ = pack(points.detach(), offsets)
    sizes = bounds.diff()
    focal = camera.focal_length(size)
    target_distance = math.dist(camera.eye, camera.target)
    pixel_width = target_distance / focal
    if radius is None:
        radii = (1.4 * _spacing(packed, bounds)).clamp(max=size * pixel_width / 16)
    else:
        radii = packed.new_full(sizes.shape, radius)

    relative = packed - packed.new_tensor(camera.eye)
    right, down, distance = (
        (relative * axis).sum(dim=1) for axis in packed.new_tensor(camera.axes())
    )
    point_radii = radii.repeat_interleave(sizes)
    scale = (focal / distance).where(distance > point_radii, 0.0)  # pixels per unit
    # A splat narrower than a pixel's diagonal could fall between pixel centres.
    pixels = (point_radii * scale).clamp(min=0.71).where(scale > 0, 0.0)
    column, row = size / 2 + right * scale, size / 2 + down * scale
    bulge = (0.1 if solid else 0.5) * point_radii / pixels**2
    winner, depth = rasterize(
        torch.stack([column, row, distance, pixels, bulge], dim=1), bounds, size
    )

    depth = (depth[:, None] - target_distance) / pixel_width
    if solid:
        depth = _erode(depth, (0.72 * radii / pixel_width - 0.4).floor())
    covered = depth.isfinite()
    surface = _smooth(depth.where(covered, 0.0), covered, max(1, round(size / 40)) if solid else 1)
    fog = (0.5 + surface / size).clamp(0, 1)
    shade = 0.05 + 0.8 * ((1 - relief) * fog + relief * _lighting(surface))
    if colors is None:
        return shade.where(covered, 1.0).repeat(1, 3, 1, 1)
    paint = colors.reshape(-1, 3).float()[winner.clamp(min=0) + bounds[:-1, None, None]]
    return (paint.permute(0, 3, 1, 2) * (0.5 + shade / 2)).where(covered, 1.0)


def _spacing(points: Tensor, offsets: Tensor, probes: int = 64) -> Tensor:
    """`[B]`: the typical distance from a point to its fourth neighbour."""
    slots = torch.arange(probes, device=points.device)
    query = points[offsets[:-1, None] + slots * offsets.diff()[:, None] // probes].flatten(0, 1)
    query_offsets = torch.arange(len(offsets), device=points.device) * probes
    distances, _ = knn(query, points, 5, query_offsets, offsets)
    return distances[:, -1].view(-1, probes).median(dim=1).values


def _erode(depth: Tensor, steps: Tensor) -> Tensor:
    """Let the farther depth spread by `steps` pixels in each picture, in an octagon."""
    for step in range(int(steps.max())):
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
