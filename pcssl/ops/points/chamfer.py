"""Chamfer distance."""

import torch
from torch import Tensor

from pcssl.runtime.devices import send

from .neighbors import gather, knn_indices
from .packing import Offsets


def chamfer_distance(
    a: Tensor, b: Tensor, a_offsets: Offsets | None = None, b_offsets: Offsets | None = None
) -> Tensor:
    """The mean squared distance to the other cloud's nearest point, each way, summed.

    `a` is `[B, N, 3]` and `b` is `[B, M, 3]`, or both are packed with offsets. The result is a
    differentiable float32 scalar in which every cloud weighs the same.
    """
    return _one_way(a, b, a_offsets, b_offsets) + _one_way(b, a, b_offsets, a_offsets)


def _one_way(
    source: Tensor, target: Tensor, source_offsets: Offsets | None, target_offsets: Offsets | None
) -> Tensor:
    nearest = knn_indices(source, target, 1, source_offsets, target_offsets)[..., 0]
    if source_offsets is None:
        return (source.float() - gather(target, nearest).float()).square().sum(dim=-1).mean()
    squared = (source.float() - target[nearest].float()).square().sum(dim=-1)
    offsets = send(source_offsets, source.device, torch.long)
    return torch.segment_reduce(squared, "mean", offsets=offsets).mean()
