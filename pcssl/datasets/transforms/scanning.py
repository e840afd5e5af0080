"""A clean shape as a sensor might see it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.errors import PcsslError, require_at_least, require_share
from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .augmentations import Augmentation, Renormalize, axis_angle_to_matrix, displaced, transformed

_SENSOR = 4.0  # its distance from the centre


@TRANSFORMS.register_module()
@dataclass
class SimulatedScan(Augmentation):
    """Give clouds the flaws of a scan: a hidden side, uneven density, noise, strays and a tilt.

    The clouds must be of one size and lie in the unit ball. They repeat points to keep that size,
    and are centred and fitted to the ball again. Each strength is drawn uniformly from 0 to its
    value here.

    Args:
        probability: The probability of each flaw, for each cloud.
        hidden: The share of the points that is lost on the far side.
        thinned: The share of the others that is dropped, the far ones more often.
        noise: The deviation of Gaussian noise.
        strays: The share of the points that is scattered through the unit ball.
        degrees: The angle of a turn about a random axis.
    """

    changes_size = True

    probability: float = 0.2
    hidden: float = 0.5
    thinned: float = 0.9
    noise: float = 0.06
    strays: float = 0.1
    degrees: float = 45.0

    def __post_init__(self) -> None:
        require_share(hidden=self.hidden, thinned=self.thinned, strays=self.strays)
        if not 0 <= self.probability <= 1:
            raise PcsslError(f"probability must be from 0 to 1, not {self.probability}.")
        require_at_least(0, noise=self.noise, degrees=self.degrees)

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        if batch.boxes:
            raise PcsslError("SimulatedScan is for single objects, and this data has boxes.")
        count, size = batch.dense().shape[:2]

        def strength(most: float) -> Tensor:
            return generator.uniform(0, most, 1) * (generator.uniform(0, 1, 1) < self.probability)

        def chances() -> Tensor:
            return generator.uniform(0, 1, size)

        def directions(*shape: int) -> Tensor:
            return functional.normalize(generator.normal(*shape, 3), dim=-1)

        noise = strength(self.noise)[..., None] * generator.normal(size, 3)
        scattered = directions(size) * chances()[..., None] ** (1 / 3) - batch.dense()
        is_stray = (chances() < strength(self.strays))[..., None]
        depths = (batch.dense() * directions(1)).sum(dim=2)
        batch = displaced(batch, scattered.where(is_stray, noise).flatten(0, 1))

        seen = (size * (1 - strength(self.hidden))).ceil()
        kept = (seen * (1 - strength(self.thinned))).ceil().long().clamp(min=1)
        is_seen = depths.argsort(dim=1, stable=True).argsort(dim=1) < seen
        # A point is drawn in proportion to the inverse square of its distance from the sensor.
        keys = (-torch.log1p(-chances()) * (_SENSOR + depths).square()).where(is_seen, torch.inf)
        places = torch.arange(size, device=keys.device) % kept
        rows = keys.argsort(dim=1, stable=True).gather(1, places) + batch.offsets[:-1, None]
        batch = batch.take(rows.flatten())

        angles = strength(math.radians(self.degrees)).view(count, 1, 1)
        batch = transformed(batch, axis_angle_to_matrix(directions(), angles))
        return Renormalize()(batch, generator)
