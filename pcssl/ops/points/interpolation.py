"""Carrying features from some points to others."""

import torch
from torch import Tensor
from torch.nn import functional

from ..kernels.dispatch import uses_numba
from .neighbors import knn_indices
from .packing import Offsets


def interpolate(
    query: Tensor,
    points: Tensor,
    features: Tensor,
    query_offsets: Offsets | None = None,
    offsets: Offsets | None = None,
    squared: bool = True,
) -> Tensor:
    """For each query, a weighted mean of the `features` of its three nearest `points`.

    The result is float32, and differentiable in the features. Layouts are those of `knn_indices`,
    with `features` like `points` but of any width.

    Args:
        squared: Weigh by 1 / (d² + 1e-8), as Point-MAE does, or by 1 / (d + 1e-8), as VoteNet does.
    """
    if features.shape[:-1] != points.shape[:-1]:
        raise ValueError(
            f"features {list(features.shape)} must have a row for each of {list(points.shape)}"
        )
    rows = knn_indices(query, points, 3, query_offsets, offsets)
    if offsets is None:
        firsts = torch.arange(len(points), device=points.device) * points.shape[1]
        rows = (rows + firsts[:, None, None]).flatten(0, 1)
    gaps = points.detach().flatten(0, -2)[rows].float() - query.detach().flatten(0, -2)[:, None]
    distances = gaps.float().square().sum(dim=2)
    weights = 1 / ((distances if squared else distances.sqrt()) + 1e-8)
    # A cloud of one or two points fills the spare slots with repeats, which must not count.
    weights = torch.cat([weights[:, :1], weights[:, 1:] * (rows[:, 1:] != rows[:, :-1])], dim=1)
    weights = weights / weights.sum(dim=1, keepdim=True)
    table = features.flatten(0, -2).float()
    if uses_numba(points):  # the fused form never holds [queries, 3, width]
        blended = functional.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
    else:
        blended = (table[rows] * weights[..., None]).sum(dim=1)
    return blended.view(*query.shape[:-1], -1)
