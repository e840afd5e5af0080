"""STRL's first augmentation, which leaves its crops enough distinct points."""

from dataclasses import dataclass, replace

import torch

from pcssl import ops
from pcssl.datasets.transforms import Augmentation
from pcssl.ops.points.neighbors import gather
from pcssl.registry import TRANSFORMS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

_NEIGHBORS, _AVERAGED = 10, 5


@TRANSFORMS.register_module()
@dataclass
class RandomDensify(Augmentation):
    """Doubles the points of clouds of equal size.

    A new point is the mean of five of the ten nearest neighbours of a random point, whose channels
    it takes.
    """

    def __call__(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        points = batch.dense()
        size = points.shape[1]
        seeds = generator.uniform(0, size, size).long().clamp(max=size - 1)
        neighbors = ops.knn_indices(gather(points, seeds), points, _NEIGHBORS)
        chosen = generator.uniform(0, 1, size, _NEIGHBORS).argsort(dim=2)[..., :_AVERAGED]
        added = gather(points, neighbors.gather(2, chosen)).mean(dim=2)
        originals = torch.arange(size, device=seeds.device).expand_as(seeds)
        rows = torch.cat([originals, seeds], dim=1) + batch.offsets[:-1, None]
        return replace(
            batch.take(rows.flatten()),
            coords=torch.cat([points, added], dim=1).flatten(0, 1),
            sizes=(2 * size,) * len(batch),
        )
