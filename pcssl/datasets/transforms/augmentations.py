"""Random augmentations of a batch. Each cloud gets its own draw; normals and boxes move along."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.errors import PcsslError, require_choice
from pcssl.ops.points.transforms import interpolate_grids, map_clouds
from pcssl.registry import TRANSFORMS
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Boxes, PointBatch

from .boxes import following

_LARGE_CLOUD = 4096
_NOISE_STEPS = 16  # a power of two


class Augmentation:
    """A random change to a batch. Call it with the batch and a `BatchGenerator`."""

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        raise NotImplementedError


@TRANSFORMS.register_module()
@dataclass
class RandomScale(Augmentation):
    """Scale each cloud about the origin by a random factor.

    Args:
        low, high: The range from which the factor is drawn uniformly.
        per_axis: Draw a separate factor for each axis.
    """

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
    """Translate each cloud by a random offset.

    Args:
        limit: The offset along each axis is drawn uniformly from -limit to limit.
        relative: Multiply the offset by the cloud's extent along that axis.
    """

    limit: float = 0.1
    relative: bool = False

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        shifts = generator.uniform(-self.limit, self.limit, 3)
        if self.relative:
            shifts = shifts * _extents(batch)
        return _shifted(batch, shifts)


@TRANSFORMS.register_module()
@dataclass
class Renormalize(Augmentation):
    """Centre each cloud on its mean and scale it into the unit ball, as is needed after a crop."""

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        batch = _shifted(batch, -torch.segment_reduce(batch.coords, "mean", offsets=batch.offsets))
        radii = torch.segment_reduce(batch.coords.norm(dim=1), "max", offsets=batch.offsets)
        return transformed(
            batch, torch.diag_embed(1 / radii.clamp(min=1e-6)[:, None].expand(-1, 3))
        )


@TRANSFORMS.register_module()
@dataclass
class RandomJitter(Augmentation):
    """Add Gaussian noise to every coordinate.

    Args:
        sigma: The standard deviation of the noise.
        limit: The noise is clipped to the range from -limit to limit.
    """

    sigma: float = 0.01
    limit: float = 0.05

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        noise = self.sigma * generator.normal_per_point(batch.sizes, 3)
        return displaced(batch, noise.clamp(-self.limit, self.limit))


@TRANSFORMS.register_module()
@dataclass
class ShufflePoints(Augmentation):
    """Shuffle each cloud's points, which changes what FPS and ball query select."""

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        return batch.take(generator.shuffled_rows(batch.sizes))


@TRANSFORMS.register_module()
@dataclass
class RandomRotate(Augmentation):
    """Rotate each cloud about the z axis by a random angle.

    Args:
        degrees: The angle is drawn uniformly from -degrees to degrees.
    """

    degrees: float = 180.0

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        limit = math.radians(self.degrees)
        return transformed(batch, _rotation(generator.uniform(-limit, limit), axis=2))


@TRANSFORMS.register_module()
@dataclass
class RandomTilt(Augmentation):
    """Rotate each cloud by small Gaussian angles about x, y and z.

    Args:
        sigma: The standard deviation of each angle, in radians.
        limit: Each angle is clipped to the range from -limit to limit, in radians.
    """

    sigma: float = 0.06
    limit: float = 0.18

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        angles = (self.sigma * generator.normal(3)).clamp(-self.limit, self.limit)
        return transformed(batch, euler_rotations(angles))


@TRANSFORMS.register_module()
@dataclass
class RandomTurn(Augmentation):
    """Rotate each cloud in 3D, about an axis that points in a random direction.

    Args:
        degrees: The angle is drawn uniformly from -degrees to degrees.
    """

    degrees: float = 180.0

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        limit, axes = math.radians(self.degrees), functional.normalize(generator.normal(3))
        angles = generator.uniform(-limit, limit, 1, 1)
        return transformed(batch, axis_angle_to_matrix(axes, angles))


@TRANSFORMS.register_module()
@dataclass
class RandomAxisRotation(Augmentation):
    """Rotate each cloud about one coordinate axis, chosen at random.

    Args:
        axes: The axes to choose from, as letters of "xyz".
        degrees: The angle is drawn uniformly from -degrees to degrees.
        right_angles: Round the angle to a multiple of 90°.
        probability: The probability that a cloud is rotated.
    """

    axes: str = "xyz"
    degrees: float = 180.0
    right_angles: bool = False
    probability: float = 1.0

    def __post_init__(self) -> None:
        if not self.axes or set(self.axes) - set("xyz"):
            raise PcsslError(
                f"RandomAxisRotation's axes must be letters of 'xyz', not {self.axes!r}."
            )
        if not 0 <= self.probability <= 1:
            raise PcsslError(
                f"RandomAxisRotation's probability must be from 0 to 1, not {self.probability}."
            )

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        identity = torch.eye(3, device=batch.coords.device)
        choices = send(["xyz".index(axis) for axis in self.axes], identity.device)
        axes = identity[choices[generator.integers(0, len(self.axes))]]
        degrees = generator.uniform(-self.degrees, self.degrees, 1, 1)
        if self.right_angles:
            degrees = 90 * (degrees / 90).round()
        is_rotated = generator.uniform(0, 1, 1, 1) < self.probability
        angles = degrees.where(is_rotated, 0) * (math.pi / 180)
        return transformed(batch, axis_angle_to_matrix(axes, angles))


@TRANSFORMS.register_module()
@dataclass
class RandomFlip(Augmentation):
    """Mirror each cloud along horizontal axes, each with probability 0.5.

    Args:
        axes: The coordinates that may change sign: "x", "y" or "xy".
    """

    axes: str = "xy"

    def __post_init__(self) -> None:
        require_choice("RandomFlip's axes", self.axes, ("x", "y", "xy"))

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        probabilities = send([0.5 * (axis in self.axes) for axis in "xy"], batch.coords.device)
        signs = 1 - 2 * (generator.uniform(0, 1, 2) < probabilities).float()
        return transformed(batch, torch.diag_embed(functional.pad(signs, (0, 1), value=1)))


@TRANSFORMS.register_module()
@dataclass
class ElasticDistortion(Augmentation):
    """Displace the points by a smooth random field: blurred noise, interpolated trilinearly.

    The noise repeats after 16 grid cells. Normals are not changed.

    Args:
        spacing: The side of a cell of the noise grid, in the cloud's units.
        magnitude: The factor by which the blurred noise is multiplied.
    """

    spacing: float = 0.2
    magnitude: float = 0.4

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        noise = generator.normal(_NOISE_STEPS, _NOISE_STEPS, _NOISE_STEPS, 3)
        for axis in (1, 2, 3) * 2:
            noise = (noise.roll(1, axis) + noise + noise.roll(-1, axis)) / 3
        shifts = interpolate_grids(batch.coords / self.spacing, batch.sizes, noise)
        return displaced(batch, self.magnitude * shifts)


@TRANSFORMS.register_module()
@dataclass
class RandomPointDropout(Augmentation):
    """Drop random points as PointNet++ does: each becomes a copy of its cloud's first point.

    Args:
        max_rate: Each cloud's dropout rate is drawn uniformly from 0 to this value.
    """

    max_rate: float = 0.875

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        rates = batch.per_point(generator.uniform(0, self.max_rate))
        dropped = generator.per_point(batch.sizes) < rates
        rows = torch.arange(len(dropped), device=dropped.device)
        return batch.take(batch.per_point(batch.offsets[:-1]).where(dropped, rows))


def turned(batch: PointBatch, angle: float) -> PointBatch:
    """Rotate every cloud about the z axis by `angle` radians."""
    return transformed(batch, _rotation(batch.coords.new_full((len(batch),), angle), axis=2))


def euler_rotations(angles: Tensor) -> Tensor:
    """`[B, 3, 3]` matrices that turn by `[B, 3]` radians about x, then y, then z."""
    x, y, z = (_rotation(angles[:, axis], axis) for axis in range(3))
    return _matmul_float32(z, _matmul_float32(y, x))


def axis_angle_to_matrix(axes: Tensor, angles: Tensor) -> Tensor:
    """Rodrigues' formula: `[B, 3]` unit axes and `[B, 1, 1]` angles to `[B, 3, 3]` matrices."""
    identity = torch.eye(3, device=axes.device)
    cross = torch.linalg.cross(identity[None], axes[:, None])
    outer = axes[:, :, None] * axes[:, None]
    return angles.cos() * (identity - outer) + angles.sin() * cross + outer


def _rotation(angles: Tensor, axis: int) -> Tensor:
    matrices = torch.eye(3, device=angles.device).repeat(len(angles), 1, 1)
    a, b = (axis + 1) % 3, (axis + 2) % 3
    matrices[:, a, a] = matrices[:, b, b] = angles.cos()
    matrices[:, b, a], matrices[:, a, b] = angles.sin(), -angles.sin()
    return matrices


def _matmul_float32(left: Tensor, right: Tensor) -> Tensor:
    with torch.autocast(left.device.type, enabled=False):
        return left @ right


def _extents(batch: PointBatch) -> Tensor:
    if batch.coords.is_cpu and min(batch.sizes) > _LARGE_CLOUD:  # a CPU vectorises only along rows
        ends = (cloud.T.contiguous().aminmax(dim=1) for cloud in batch.coords.split(batch.sizes))
        return torch.stack([high - low for low, high in ends])
    low, high = (
        torch.segment_reduce(batch.coords, end, offsets=batch.offsets) for end in ("min", "max")
    )
    return high - low


def _shifted(batch: PointBatch, shifts: Tensor) -> PointBatch:
    boxes = tuple(map(Boxes.shifted, batch.boxes, shifts)) if batch.boxes else ()
    return replace(batch, coords=batch.coords + batch.per_point(shifts), boxes=boxes)


def displaced(batch: PointBatch, shifts: Tensor) -> PointBatch:
    """Move each point by its row of `shifts`. Boxes follow their points."""
    moved = replace(batch, coords=batch.coords + shifts)
    if not batch.boxes:
        return moved
    clouds = batch.coords.split(batch.sizes), moved.coords.split(batch.sizes)
    return replace(moved, boxes=tuple(map(following, batch.boxes, *clouds)))


def transformed(batch: PointBatch, matrices: Tensor) -> PointBatch:
    """Map each cloud by its `[3, 3]` matrix, and its normals by the inverse transpose."""
    channels = dict(batch.channels)
    if "normal" in channels:
        inverses = torch.linalg.inv_ex(matrices).inverse
        normals = map_clouds(channels["normal"], batch.sizes, inverses.mT)
        channels["normal"] = functional.normalize(normals, dim=1)
    boxes = tuple(map(Boxes.mapped, batch.boxes, matrices)) if batch.boxes else ()
    coords = map_clouds(batch.coords, batch.sizes, matrices)
    return replace(batch, coords=coords, channels=channels, boxes=boxes)
