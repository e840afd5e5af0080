"""Sonata's crops of a scene, and the masks on them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pcssl import ops
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch


def draw_crops(
    batch: PointBatch, generator: BatchGenerator, shares: Sequence[Sequence[float]], most: int
) -> list[list[Tensor]]:
    """For each view and each scene, the rows of the points nearest to a centre.

    The first two views are global, and the rest local. The first is the principal view, and holds
    the centres of all others. A local view's centre lies outside the earlier local views if it can.

    Args:
        shares: For each view, the range of its share of the scene's points.
        most: A larger scene counts as having this many points.
    """
    views: list[list[Tensor]] = [[] for _ in shares]
    for first, points, rng in zip(
        batch.bounds, batch.coords.split(batch.sizes), generator.samples, strict=False
    ):
        principal, is_free = None, np.ones(len(points), bool)
        for number, share in enumerate(shares):
            choices = np.arange(len(points)) if principal is None else principal
            free = choices[is_free[choices]]
            center = points[rng.choice(free if len(free) else choices)]
            count = max(1, int(rng.uniform(share[0], share[1]) * min(len(points), most)))
            rows = (points - center).square().sum(dim=1).argsort(stable=True)[:count].sort().values
            views[number].append(first + rows)
            if number == 0:
                principal = rows.cpu().numpy()
            elif number > 1:
                is_free[rows.cpu().numpy()] = False
    return views


def cropped(batch: PointBatch, rows: Sequence[Tensor], lowered: bool) -> PointBatch:
    """Each crop with its bounds centred in plan, and if `lowered` its lowest point at z = 0."""
    view = replace(batch.take(torch.cat(list(rows))), sizes=tuple(map(len, rows)))
    bounds = [torch.stack(points.aminmax(dim=0)) for points in view.coords.split(view.sizes)]
    low, high = torch.stack(bounds).unbind(dim=1)
    origins = torch.cat([(low + high)[:, :2] / 2, low[:, 2:] * lowered], dim=1)
    return replace(view, coords=view.coords - view.per_point(origins))


def mask_cubes(
    view: PointBatch, generator: BatchGenerator, side: float, share: float, jitter: float
) -> tuple[PointBatch, Tensor]:
    """The view with the points of random cubes jittered, and the `[points]` mask of those."""
    grid, rows = ops.voxelize(view.coords, side, view.bounds)
    masked = (generator.per_point(grid.sizes) < share)[rows]
    noise = jitter * generator.normal_per_point(view.sizes, 3).clamp(-2, 2)
    return replace(view, coords=view.coords + noise * masked[:, None]), masked
