"""Smoothing values over neighbouring points, but not across edges."""

import torch
from torch import Tensor
from torch.nn import functional

from ..kernels.dispatch import launch, uses_numba
from .neighbors import knn_indices
from .packing import Offsets

_LEAST_LOG_WEIGHT = -40.0  # which keeps sums from the subnormal numbers, which are slow


def smooth_bilateral(
    values: Tensor, points: Tensor, guide: Tensor, offsets: Offsets, steps: int, k: int = 16
) -> Tensor:
    """Replace each row of `[points, C]` values by a mean of its `k` nearest, `steps` times.

    Args:
        points: `[points, 3]`, packed by `offsets`.
        guide: `[points, G]`. A neighbour weighs exp(-d² / 2), where d is their distance in this.
    """
    if not steps:
        return values
    rows = knn_indices(points, points, k, offsets, offsets)
    if uses_numba(values) and values.dtype == torch.float32 and not values.requires_grad:
        return _smooth_numba(values, rows.int(), guide.float(), steps)
    weights = (guide[rows] - guide[:, None]).square_().sum(dim=2).mul_(-0.5).softmax(dim=1)
    for _ in range(steps):
        values = functional.embedding_bag(rows, values, per_sample_weights=weights, mode="sum")
    return values


def _smooth_numba(values: Tensor, rows: Tensor, guide: Tensor, steps: int) -> Tensor:
    from ..kernels.numba_graphs import WIDTH, bilateral_weights, weighted_means

    current, guide = (functional.pad(x, (0, -x.shape[1] % WIDTH)) for x in (values, guide))
    weights, work = torch.empty(rows.shape), 4 * rows.numel()
    launch(bilateral_weights, len(rows), work, guide, rows, weights)
    weights.clamp_(min=_LEAST_LOG_WEIGHT).exp_().div_(weights.sum(dim=1, keepdim=True))
    for _ in range(steps):
        smoothed = torch.empty(current.shape)
        launch(weighted_means, len(rows), work, current, rows, weights, smoothed)
        current = smoothed
    return current[:, : values.shape[1]]
