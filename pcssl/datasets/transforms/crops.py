"""Augmentations that leave points out, and so change the clouds' sizes."""

import math
from collections.abc import Sequence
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
    """Draws `count` points of each cloud in a random order, and repeats them if there are fewer.

    Args:
        count: A number, or a list from which each cloud draws one.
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


class Crop(Augmentation):
    """A cloud that would lose all its points keeps them all."""

    # A box stays if it keeps more than this share of its points.
    share_of_box = 0.25

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        clouds = batch.coords.split(batch.sizes)
        whole = [mask | ~mask.any() for mask in map(self.mask, clouds, generator.samples)]
        boxes = tuple(map(partial(surviving, share=self.share_of_box), batch.boxes, clouds, whole))
        sizes = torch.stack([mask.sum() for mask in whole]).tolist()
        return replace(
            batch.take(torch.cat(whole).nonzero()[:, 0]), sizes=tuple(sizes), boxes=boxes
        )

    def mask(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        return self.kept(points, rng)

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        """`[N]`, true for those of one cloud's `[N, 3]` that stay."""
        raise NotImplementedError


@dataclass
class _ShareCrop(Crop):
    low: float
    high: float
    probability: float = 1.0  # that a cloud is cropped at all

    def mask(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        if self.probability < 1 and rng.random() >= self.probability:
            return torch.ones_like(points[:, 0], dtype=torch.bool)
        return self.kept(points, rng)

    def __post_init__(self) -> None:
        if not 0 < self.low <= self.high <= 1:
            raise PcsslError(
                f"{type(self).__name__} needs 0 < low ≤ high ≤ 1, not {self.low} and {self.high}."
            )

    def least(self, values: Tensor, rng: np.random.Generator) -> Tensor:
        count = math.ceil(rng.uniform(self.low, self.high) * len(values))
        return values <= values.kthvalue(count).values


@TRANSFORMS.register_module()
class RandomSubset(_ShareCrop):
    """Keeps a share from `low` to `high` of the points, at random."""

    share_of_box = 0.0

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        return self.least(send(rng.random(len(points), np.float32), points.device), rng)


@TRANSFORMS.register_module()
class RandomBall(_ShareCrop):
    """Keeps the share from `low` to `high` that is nearest to a random point."""

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        return self.least((points - points[rng.integers(len(points))]).norm(dim=1), rng)


@TRANSFORMS.register_module()
@dataclass
class RandomCuboid(_ShareCrop):
    """Keeps a box around a random point, each side of which is such a share of the cloud's.

    Args:
        least_kept, least_points: Draw again while less than this share, or number, of points stays.
        inside: Place the box anywhere within the cloud's bounds, and not around a point.
    """

    least_kept: float = 0.0
    least_points: int = 0
    inside: bool = False

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        masks = (self.draw(points, rng) for _ in range(_TRIES))
        least = max(self.least_kept * len(points), self.least_points)
        enough = (mask for mask in masks if mask.sum() >= least)
        return next(enough, torch.ones_like(points[:, 0], dtype=torch.bool))

    def draw(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        shares = send(rng.uniform(self.low, self.high, 3), points.device)
        low, high = points.amin(dim=0), points.amax(dim=0)
        sides = shares * (high - low)
        if self.inside:
            center = low + sides / 2 + send(rng.random(3), points.device) * (high - low - sides)
        else:
            center = points[rng.integers(len(points))]
        return ((points - center).abs() <= sides / 2).all(dim=1)


@TRANSFORMS.register_module()
class RandomPatchDrop(RandomCuboid):
    """Removes such a box."""

    def draw(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        return ~super().draw(points, rng)


@TRANSFORMS.register_module()
@dataclass
class SimulatedView(Crop):
    """Keeps what a camera sees that stands in the scene and looks at its middle.

    Args:
        fov: Its horizontal field of view, in degrees.
        ray: See `degrees` of `pcssl.ops.visible_from`.
    """

    fov: float = 120.0
    ray: float = 1.5

    def kept(self, points: Tensor, rng: np.random.Generator) -> Tensor:
        low, high = points.amin(dim=0), points.amax(dim=0)
        turn, reach = rng.uniform(0, 2 * math.pi), rng.uniform(0.2, 0.4)
        place = [0.5 + reach * math.cos(turn), 0.5 + reach * math.sin(turn), rng.uniform(0.5, 0.8)]
        eye = low.lerp(high, send(place, points.device, points.dtype))
        towards = ((low + high) / 2 - eye)[:2]
        ahead = torch.cosine_similarity((points - eye)[:, :2], towards[None])
        in_view = ahead >= math.cos(math.radians(self.fov) / 2)
        return in_view & ops.visible_from(points, eye, self.ray)
