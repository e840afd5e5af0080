"""Hand-made features of whole objects, from operators that ONNX has too."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .neighbors import gather, knn_indices
from .packing import squared_distances
from .sampling import farthest_point_sample

_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
_KEY_POINTS, _NEIGHBORS = 64, 8
_HEADINGS = 30  # that are tried for the box, within a quarter turn
_LAYERS, _SECTIONS, _CELLS = 5, 5, 3
_TINY = 1e-6
_TILTS, _BINS = 18, 48
GRADIENT_CELLS, _GRADIENT_SAMPLES, _BLUR = 8, 22, 0.08


def quantiles(values: Tensor, shares: tuple[float, ...] = _SHARES) -> Tensor:
    """`[B, N]` to `[B, len(shares)]`."""
    places = (values.new_tensor(shares) * (values.shape[1] - 1)).long()
    return values.sort(dim=1).values.index_select(1, places)


def spreads(points: Tensor) -> Tensor:
    """`[..., K, 3]` to `[..., 3]`: the standard deviations along the principal axes, falling."""
    centered = points - points.mean(dim=-2, keepdim=True)
    x, y, z = centered.unbind(-1)
    xx, yy, zz, xy, xz, yz = (
        (a * b).mean(dim=-1) for a, b in ((x, x), (y, y), (z, z), (x, y), (x, z), (y, z))
    )
    # The roots of the characteristic polynomial, in trigonometric form.
    third = (xx + yy + zz) / 3
    a, b, c = xx - third, yy - third, zz - third
    scale = ((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6).sqrt()
    scale = scale.clamp(min=1e-10)  # ONNX's optimiser would drop so small a summand
    a, b, c, xy, xz, yz = (entry / scale for entry in (a, b, c, xy, xz, yz))
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = (determinant / 2).clamp(-1, 1).acos() / 3
    turns = points.new_tensor([0, 4 * math.pi / 3, 2 * math.pi / 3])
    variances = third[..., None] + 2 * scale[..., None] * (angle[..., None] + turns).cos()
    return variances.clamp(min=1e-3 * third[..., None]).sqrt()


def free_features(points: Tensor) -> Tensor:
    """Of `[B, N, 3]` clouds in the unit ball: those that no rotation changes."""
    whole, radii = spreads(points), quantiles(points.square().sum(dim=2).sqrt())
    keys = gather(points, farthest_point_sample(points, _KEY_POINTS))
    local = spreads(gather(keys, knn_indices(keys, keys, _NEIGHBORS)))
    flatness = local[..., 1:] / (local[..., :1] + _TINY)
    pairs = quantiles(squared_distances(keys, keys).flatten(1)).sqrt()
    ratios = [whole[:, 1:] / (whole[:, :1] + _TINY), radii, pairs, local.mean(dim=1)]
    ratios += map(quantiles, flatness.unbind(2))
    return torch.cat(ratios, dim=1)


def in_upright_box(points: Tensor) -> tuple[Tensor, Tensor]:
    """The points from 0 to 1 along the length, width and height of their box, and those sides.

    The box is the one whose sides lie nearest to the points in plan, which also suits an object of
    which a sensor saw one corner.
    """
    x, y, z = points.unbind(2)
    first = 0.5 * torch.atan2(2 * (x * y).mean(dim=1), (x * x - y * y).mean(dim=1) + _TINY)
    angles = first[:, None] + torch.arange(_HEADINGS, device=x.device) * (math.pi / 2 / _HEADINGS)

    def turned(angles: Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = angles.cos()[..., None], angles.sin()[..., None]
        return cos * x[:, None] + sin * y[:, None], cos * y[:, None] - sin * x[:, None]

    def to_side(values: Tensor) -> Tensor:
        low, high = values.amin(dim=2, keepdim=True), values.amax(dim=2, keepdim=True)
        return torch.minimum(values - low, high - values)

    gaps = torch.minimum(*map(to_side, turned(angles))).mean(dim=2)
    u, v = (axis[:, 0] for axis in turned(angles.gather(1, gaps.argmin(dim=1, keepdim=True))))
    is_long = (u.amax(dim=1) - u.amin(dim=1) >= v.amax(dim=1) - v.amin(dim=1))[:, None]
    return in_box(torch.stack([u.where(is_long, v), v.where(is_long, u), z], dim=2))


def in_box(points: Tensor) -> tuple[Tensor, Tensor]:
    """The points from 0 to 1 within their bounds, and the `[B, 3]` sides of those."""
    low = points.amin(dim=1, keepdim=True)
    sides = points.amax(dim=1, keepdim=True) - low
    return (points - low) / (sides + _TINY), sides[:, 0]


def in_slices(values: Tensor, count: int) -> Tensor:
    """`[B, count, N]`: which of the `[B, N]` values from 0 to 1 lie in each slice."""
    numbers = torch.arange(count, device=values.device)[:, None]
    return (values * count).floor().clamp(max=count - 1)[:, None] == numbers


def upright_features(boxed: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
    """Ratios and lengths from `in_upright_box`, which no turn about z changes."""
    u, v, z = boxed.unbind(2)
    layers, sections = in_slices(z, _LAYERS), in_slices(u, _SECTIONS)

    def span(values: Tensor) -> Tensor:
        high, low = (values[:, None] * layers).amax(2), ((1 - values)[:, None] * layers).amax(2)
        return (high + low - 1).clamp(min=0)

    def folded(values: Tensor) -> Tensor:
        """Either end may be the front."""
        near, far = values[:, : _SECTIONS // 2 + 1], values.flip(1)[:, : _SECTIONS // 2 + 1]
        return torch.cat([near.minimum(far), near.maximum(far)[:, :-1]], dim=1)

    lengths, widths, tops = span(u), span(v), folded((z[:, None] * sections).amax(dim=2))
    offsets = boxed - boxed.mean(dim=1, keepdim=True)
    deviations = offsets.square().mean(dim=1).sqrt()
    leaning = (offsets[..., :2] * offsets[..., 2:]).mean(dim=1).abs()
    shares = layers.float().mean(dim=2), folded(sections.float().mean(dim=2))
    proportions = (sides + 1e-2).log() - (sides + 1e-2).log().roll(1, dims=1)
    off_center = (boxed[..., :2].mean(dim=1) - 0.5).abs()
    ratios = [proportions, lengths, widths, tops, *shares, deviations, leaning, off_center]
    length, width, height = sides.split(1, dim=1)
    measured = [sides, deviations * sides, lengths * length, widths * width]
    measured += [tops * height, quantiles(z) * height]
    return torch.cat([*ratios, quantiles(z)], dim=1), torch.cat(measured, dim=1)


def fixed_features(points: Tensor) -> Tensor:
    """The sides of the bounds, and the share of the points in each cell of a grid over them."""
    boxed, sides = in_box(points)
    x, y, z = (in_slices(axis, _CELLS).float() for axis in boxed.unbind(2))
    cells = (x[:, :, None] * y[:, None]).flatten(1, 2) @ z.mT / points.shape[1]
    return torch.cat([sides, cells.flatten(1).sqrt()], dim=1)


def value_features(values: Tensor, boxed: Tensor) -> Tensor:
    """How `[B, N]` values such as intensity are distributed: in all, and over three heights."""
    layers = in_slices(boxed[..., 2], _CELLS).float()
    by_height = (layers * values[:, None]).sum(dim=2) / layers.sum(dim=2).clamp(min=1)
    mean = values.mean(dim=1, keepdim=True)
    deviation = (values - mean).square().mean(dim=1, keepdim=True).sqrt()
    return torch.cat([mean, deviation, quantiles(values), by_height], dim=1)


def squared_up(points: Tensor) -> Tensor:
    """Turn each cloud in the unit ball about x, y or z, so that its flat parts face the axes.

    Principal axes run aslant through a chair. The turn that is taken gives the histograms of the
    coordinates the least entropy.
    """
    angles = torch.arange(_TILTS, device=points.device)[:, None] * (math.pi / 2 / _TILTS)
    cos, sin, turned = angles.cos(), angles.sin(), []
    for axis in range(3):
        u, v, w = points.roll(axis, dims=2)[:, None].unbind(3)
        first, second = cos * u + sin * v, cos * v - sin * u
        turned.append(torch.stack([first, second, w.expand_as(first)], dim=2))
    candidates = torch.cat(turned, dim=1)  # [B, turns, 3, N]
    places = ((candidates + 1) * (_BINS / 2)).clamp(0.0, _BINS - 1e-2)
    lower, upper_share = places.floor().long(), places - places.floor()
    counts = points.new_zeros(*places.shape[:3], _BINS + 1)
    counts = counts.scatter_add(3, lower, 1 - upper_share).scatter_add(3, lower + 1, upper_share)
    best = (counts * counts.clamp(min=_TINY).log()).sum(dim=(2, 3)).argmax(dim=1)
    return candidates[torch.arange(points.shape[0], device=points.device), best].mT


def gradient_grid(points: Tensor) -> Tensor:
    """How much of the surface faces x, y and z in each cell of a grid over the cloud's bounds.

    It is measured by the gradient of the blurred density, and returned as a flat unit vector.
    Short sides are stretched part of the way to a cube.
    """
    boxed, sides = in_box(points)
    stretched = (2 * boxed - 1) * (sides / sides.amax(1, keepdim=True))[:, None] ** 0.35
    samples = torch.linspace(-1.1, 1.1, _GRADIENT_SAMPLES, device=points.device)
    cells = torch.linspace(-0.94, 0.94, GRADIENT_CELLS, device=points.device)
    offsets = (stretched[..., None] - samples) / _BLUR
    # The limit keeps products of these weights from the subnormal numbers, which are slow.
    weights = (-offsets.square().clamp(max=30) / 2).exp()
    (x, y, z), (dx, dy, dz) = weights.unbind(2), (weights * offsets).unbind(2)
    pooling = (-((samples[:, None] - cells) * GRADIENT_CELLS).square().clamp(max=30) / 2).exp()
    energies = []
    for a, b, c in ((dx, y, z), (x, dy, z), (x, y, dz)):
        slopes = (a[..., None] * b[:, :, None]).flatten(2).mT @ c
        energy = slopes.unflatten(1, (_GRADIENT_SAMPLES, _GRADIENT_SAMPLES)).square()
        for _ in range(3):
            energy = (energy @ pooling).permute(0, 3, 1, 2)
        energies.append(energy)
    return functional.normalize(torch.stack(energies, dim=4).flatten(1) ** 0.25, dim=1)
