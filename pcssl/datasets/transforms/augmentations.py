"""Random changes to a batch. Each cloud gets its own draw, and normals and boxes move along."""

import math
from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.errors import require_choice
from pcssl.registry import TRANSFORMS
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Boxes, PointBatch

from .boxes import following

_NOISE_STEPS = 16


class Augmentation:
    """A random change to a batch. Call it with the batch and a `BatchGenerator`."""

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        raise NotImplementedError


@TRANSFORMS.register_module()
@dataclass
class RandomScale(Augmentation):
    """By a factor from `low` to `high`, or by one for each axis."""

    changes_size = True  # so it is left out where the objects' size is kept

    low: float = 0.8
    high: float = 1.25
    per_axis: bool = False

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        factors = generator.uniform(self.low, self.high, 3 if self.per_axis else 1)
        return transformed(batch, torch.diag_embed(factors.expand(-1, 3)))


@TRANSFORMS.register_module()
@dataclass
class RandomShift(Augmentation):
    """By up to `limit` along each axis; if `relative`, times the cloud's extent along it."""

    limit: float = 0.1
    relative: bool = False

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        shifts = generator.uniform(-self.limit, self.limit, 3)
        if self.relative:
            low, high = (
                torch.segment_reduce(batch.coords, end, offsets=batch.offsets)
                for end in ("min", "max")
            )
            shifts = shifts * (high - low)
        return _shifted(batch, shifts)


@TRANSFORMS.register_module()
@dataclass
class Renormalize(Augmentation):
    """Back into the unit ball about the mean, after a crop."""

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        batch = _shifted(batch, -torch.segment_reduce(batch.coords, "mean", offsets=batch.offsets))
        radii = torch.segment_reduce(batch.coords.norm(dim=1), "max", offsets=batch.offsets)
        return transformed(
            batch, torch.diag_embed(1 / radii.clamp(min=1e-6)[:, None].expand(-1, 3))
        )


@TRANSFORMS.register_module()
@dataclass
class RandomJitter(Augmentation):
    """Normal noise on every coordinate, clipped at `limit`."""

    sigma: float = 0.01
    limit: float = 0.05

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        noise = self.sigma * generator.normal_per_point(batch.sizes, 3)
        return _displaced(batch, noise.clamp(-self.limit, self.limit))


@TRANSFORMS.register_module()
@dataclass
class ShufflePoints(Augmentation):
    """A new order, and with it other farthest points and other members of each ball."""

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        return batch.take(generator.shuffled_rows(batch.sizes))


@TRANSFORMS.register_module()
@dataclass
class RandomRotate(Augmentation):
    """A turn about the up axis, of up to `degrees` either way."""

    degrees: float = 180.0

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        limit = math.radians(self.degrees)
        return transformed(batch, _rotation(generator.uniform(-limit, limit), axis=2))


@TRANSFORMS.register_module()
@dataclass
class RandomTilt(Augmentation):
    """Small turns about all three axes; normal, in radians, and clipped at `limit`."""

    sigma: float = 0.06
    limit: float = 0.18

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        angles = (self.sigma * generator.normal(3)).clamp(-self.limit, self.limit)
        x, y, z = (_rotation(angles[:, axis], axis) for axis in range(3))
        return transformed(batch, _product(z, _product(y, x)))


@TRANSFORMS.register_module()
@dataclass
class RandomTurn(Augmentation):
    """A turn about a random axis, of up to `degrees` either way."""

    degrees: float = 180.0

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        limit, axes = math.radians(self.degrees), functional.normalize(generator.normal(3))
        angles, one = generator.uniform(-limit, limit, 1, 1), torch.eye(3, device=axes.device)
        across = torch.linalg.cross(one[None], axes[:, None])  # Rodrigues' formula
        along = axes[:, :, None] * axes[:, None]
        return transformed(batch, angles.cos() * (one - along) + angles.sin() * across + along)


@TRANSFORMS.register_module()
@dataclass
class RandomFlip(Augmentation):
    """Mirrors each of the `axes` with probability one half."""

    axes: str = "xy"

    def __post_init__(self) -> None:
        require_choice("RandomFlip's axes", self.axes, ("x", "y", "xy"))

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        chances = send([0.5 * (axis in self.axes) for axis in "xy"], batch.coords.device)
        signs = 1 - 2 * (generator.uniform(0, 1, 2) < chances).float()
        return transformed(batch, torch.diag_embed(functional.pad(signs, (0, 1), value=1)))


@TRANSFORMS.register_module()
@dataclass
class ElasticDistortion(Augmentation):
    """Moves points by `magnitude` times blurred noise on a grid of that `spacing`.

    The noise repeats after 16 steps of the grid. Normals stay as they are.
    """

    spacing: float = 0.2
    magnitude: float = 0.4

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        noise = generator.normal(_NOISE_STEPS, _NOISE_STEPS, _NOISE_STEPS, 3)
        for axis in (1, 2, 3) * 2:
            noise = (noise.roll(1, axis) + noise + noise.roll(-1, axis)) / 3
        places, shifts = batch.coords / self.spacing, torch.zeros_like(batch.coords)
        clouds = batch.per_point(torch.arange(len(batch), device=places.device))
        lower, within = places.floor().long(), places - places.floor()
        for corner in send(list(product((0, 1), repeat=3)), places.device):
            x, y, z = ((lower + corner) % _NOISE_STEPS).T
            weights = (1 - (within - corner).abs()).prod(dim=1, keepdim=True)
            shifts += weights * noise[clouds, x, y, z]
        return _displaced(batch, self.magnitude * shifts)


@TRANSFORMS.register_module()
@dataclass
class RandomPointDropout(Augmentation):
    """Replace points by their cloud's first, at a rate drawn from 0 to `max_rate`."""

    max_rate: float = 0.875

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        rates = batch.per_point(generator.uniform(0, self.max_rate))
        dropped = generator.per_point(batch.sizes) < rates
        rows = torch.arange(len(dropped), device=dropped.device)
        return batch.take(batch.per_point(batch.offsets[:-1]).where(dropped, rows))


def turned(batch: PointBatch, angle: float) -> PointBatch:
    """About the up axis, by so many radians."""
    return transformed(batch, _rotation(batch.coords.new_full((len(batch),), angle), axis=2))


def _rotation(angles: Tensor, axis: int) -> Tensor:
    matrices = torch.eye(3, device=angles.device).repeat(len(angles), 1, 1)
    a, b = (axis + 1) % 3, (axis + 2) % 3
    matrices[:, a, a] = matrices[:, b, b] = angles.cos()
    matrices[:, b, a], matrices[:, a, b] = angles.sin(), -angles.sin()
    return matrices


def _product(left: Tensor, right: Tensor) -> Tensor:
    with torch.autocast(left.device.type, enabled=False):
        return left @ right


def _shifted(batch: PointBatch, shifts: Tensor) -> PointBatch:
    boxes = tuple(map(Boxes.shifted, batch.boxes, shifts)) if batch.boxes else ()
    return replace(batch, coords=batch.coords + batch.per_point(shifts), boxes=boxes)


def _displaced(batch: PointBatch, shifts: Tensor) -> PointBatch:
    moved = replace(batch, coords=batch.coords + shifts)
    if not batch.boxes:
        return moved
    clouds = (each.coords.split(batch.sizes) for each in (batch, moved))
    return replace(moved, boxes=tuple(map(following, batch.boxes, *clouds)))


def transformed(batch: PointBatch, matrices: Tensor) -> PointBatch:
    """Map each cloud by its `[3, 3]` matrix, and its normals by the inverse transpose."""

    def move(vectors: Tensor, by: Tensor) -> Tensor:
        if batch.is_dense:
            return _product(vectors.unflatten(0, (len(batch), -1)), by.mT).flatten(0, 1)
        clouds = zip(vectors.split(batch.sizes), by, strict=True)
        return torch.cat([_product(own, matrix.T) for own, matrix in clouds])

    channels = dict(batch.channels)
    if "normal" in channels:
        channels["normal"] = functional.normalize(
            move(channels["normal"], torch.linalg.inv_ex(matrices).inverse.mT), dim=1
        )
    boxes = tuple(map(Boxes.mapped, batch.boxes, matrices)) if batch.boxes else ()
    return replace(batch, coords=move(batch.coords, matrices), channels=channels, boxes=boxes)
