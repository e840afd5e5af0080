"""Augmentations that remove points, and so change the clouds' sizes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pcssl import ops
from pcssl.errors import PcsslError, require_positive
from pcssl.registry import TRANSFORMS
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .augmentations import Augmentation
from .boxes import surviving

_TRIES = 100


@TRANSFORMS.register_module()
@dataclass
class RandomResample(Augmentation):
    """Sample a given number of points from each cloud, in random order.

    Args:
        count: The number of points, or a list from which each cloud draws one. A smaller cloud
            repeats points to reach it.
    """

    count: int | Sequence[int]

    def __post_init__(self) -> None:
        require_positive(count=min(np.atleast_1d(self.count).tolist(), default=0))

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        rows = []
        for rng, first, size in zip(generator.samples, batch.bounds, batch.sizes, strict=False):
            count = rng.choice(self.count) if isinstance(self.count, Sequence) else self.count
            rows.append(first + np.resize(rng.permutation(size), count))
        taken = batch.take(send(np.concatenate(rows), batch.coords.device))
        return replace(taken, sizes=tuple(map(len, rows)))


@TRANSFORMS.register_module()
@dataclass
class RandomFirstReturns(Augmentation):
    """Keep only each pulse's first return, as if foliage let nothing through.

    How far a pulse gets depends on the sensor, the season and the plant. Without this, a network
    takes dense hedges for buildings. A batch without `return_number` is returned unchanged.

    Args:
        probability: The probability that a cloud is changed.
    """

    probability: float = 0.4

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        if (numbers := batch.channels.get("return_number")) is None:
            return batch
        is_changed = batch.per_point(generator.uniform(0, 1, 1) < self.probability)
        is_first = numbers <= 1  # also as a `GroundWindow`'s logarithm
        if (counts := batch.channels.get("number_of_returns")) is not None:
            counts = numbers.where(is_changed & is_first, counts)
            batch = replace(batch, channels={**batch.channels, "number_of_returns": counts})
        masks = (is_first | ~is_changed)[:, 0].split(batch.sizes)
        return _with_only(batch, masks, Crop.share_of_box)


def _with_only(batch: PointBatch, masks: Iterable[Tensor], share_of_box: float) -> PointBatch:
    clouds, kept = batch.coords.split(batch.sizes), [mask | ~mask.any() for mask in masks]
    boxes = tuple(map(partial(surviving, share=share_of_box), batch.boxes, clouds, kept))
    sizes = torch.stack([mask.sum() for mask in kept]).tolist()
    if tuple(sizes) == batch.sizes:
        return replace(batch, boxes=boxes)
    return replace(batch.take(torch.cat(kept).nonzero()[:, 0]), sizes=tuple(sizes), boxes=boxes)


class Crop(Augmentation):
    """The base of crops. A cloud that would lose all its points is left whole."""

    # A box stays if it keeps more than this share of its points.
    share_of_box = 0.25

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        masks = map(self.mask, batch.coords.split(batch.sizes), generator.samples)
        return _with_only(batch, masks, self.share_of_box)

    def mask(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        return self.kept(points, rng)

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        """The `[N]` mask of the points to keep, for one cloud's `[N, 3]` points."""
        raise NotImplementedError


@dataclass
class _ShareCrop(Crop):
    low: float
    high: float
    probability: float = 1.0

    def mask(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        if self.probability < 1 and rng.random() >= self.probability:
            return torch.ones_like(points[:, 0], dtype=torch.bool)
        return self.kept(points, rng)

    def __post_init__(self) -> None:
        if not 0 < self.low <= self.high <= 1:
            raise PcsslError(
                f"{type(self).__name__} needs 0 < low ≤ high ≤ 1, not {self.low} and {self.high}."
            )

    def lowest_share(self, values: Tensor, rng: np.random.Generator) -> Tensor:
        """The mask of the lowest values, for a share drawn from `low` to `high`."""
        count = math.ceil(rng.uniform(self.low, self.high) * len(values))
        if values.is_cpu:  # NumPy selects with SIMD
            return values <= np.partition(values.detach().numpy(), count - 1)[count - 1]
        return values <= values.kthvalue(count).values


@TRANSFORMS.register_module()
class RandomSubset(_ShareCrop):
    """Keep a random subset of each cloud's points.

    Args:
        low, high: The range from which the share of points to keep is drawn.
        probability: The probability that a cloud is cropped.
    """

    share_of_box = 0.0

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        return self.lowest_share(send(rng.random(len(points), np.float32), points.device), rng)


@TRANSFORMS.register_module()
class RandomBall(_ShareCrop):
    """Keep the points nearest to a random point of the cloud.

    Args:
        low, high: The range from which the share of points to keep is drawn.
        probability: The probability that a cloud is cropped.
    """

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        return self.lowest_share((points - points[rng.integers(len(points))]).norm(dim=1), rng)


@TRANSFORMS.register_module()
@dataclass
class RandomCuboid(_ShareCrop):
    """Keep the points in a random axis-aligned box.

    Args:
        low, high: The range of each side of the box, as a share of the cloud's extent.
        probability: The probability that a cloud is cropped.
        least_kept, least_points: The minimum share, and the minimum number, of points to keep. A
            box that keeps fewer is drawn again; after 100 tries the cloud is left whole.
        inside: Place the box anywhere within the cloud's bounds. By default it is centred on a
            random point.
    """

    least_kept: float = 0.0
    least_points: int = 0
    inside: bool = False

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        masks = (self.draw(points, rng) for _ in range(_TRIES))
        min_points = max(self.least_kept * len(points), self.least_points)
        enough = (mask for mask in masks if mask.sum() >= min_points)
        return next(enough, torch.ones_like(points[:, 0], dtype=torch.bool))

    def draw(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        shares = send(rng.uniform(self.low, self.high, 3), points.device)
        axes = points.T.contiguous()  # along which a CPU vectorises
        low, high = axes.amin(dim=1), axes.amax(dim=1)
        sides = shares * (high - low)
        if self.inside:
            center = low + sides / 2 + send(rng.random(3), points.device) * (high - low - sides)
        else:
            center = points[rng.integers(len(points))]
        x, y, z = (axes - center[:, None]).abs_() <= sides[:, None] / 2
        return x & y & z


@TRANSFORMS.register_module()
class RandomPatchDrop(RandomCuboid):
    """Remove the points in a random axis-aligned box.

    Args:
        low, high: The range of each side of the box, as a share of the cloud's extent.
        probability: The probability that a cloud is cropped.
        least_kept, least_points: The minimum share, and the minimum number, of points to keep.
        inside: Place the box anywhere within the cloud's bounds. By default it is centred on a
            random point.
    """

    def draw(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        return ~super().draw(points, rng)


@TRANSFORMS.register_module()
@dataclass
class SimulatedView(Crop):
    """Keep the points visible to a camera that is placed at random and faces the scene's centre.

    Args:
        fov: The camera's horizontal field of view, in degrees.
        ray: The angular width of a ray, in degrees. Points on one ray occlude each other.
    """

    fov: float = 120.0
    ray: float = 1.5

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        low, high = points.amin(dim=0), points.amax(dim=0)
        azimuth, radius = rng.uniform(0, 2 * math.pi), rng.uniform(0.2, 0.4)
        x, y = 0.5 + radius * math.cos(azimuth), 0.5 + radius * math.sin(azimuth)
        position = [x, y, rng.uniform(0.5, 0.8)]
        eye = low.lerp(high, send(position, points.device, points.dtype))
        forward = ((low + high) / 2 - eye)[:2]
        cosines = torch.cosine_similarity((points - eye)[:, :2], forward[None])
        in_view = cosines >= math.cos(math.radians(self.fov) / 2)
        return in_view & ops.visible_from(points, eye, self.ray)
