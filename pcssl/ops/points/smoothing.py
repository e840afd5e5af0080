"""Smoothing values over neighbouring points, but not across edges."""

from torch import Tensor
from torch.nn import functional

from .neighbors import knn_indices
from .packing import Offsets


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
    weights = (guide[rows] - guide[:, None]).square_().sum(dim=2).mul_(-0.5).softmax(dim=1)
    for _ in range(steps):
        values = functional.embedding_bag(rows, values, per_sample_weights=weights, mode="sum")
    return values
