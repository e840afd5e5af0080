"""Smoothing each target with those of similar clouds."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.errors import require_positive
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast

_ROWS_AT_ONCE = 256


@MODELS.register_module()
@dataclass
class NeighborSmoothing:
    """Smooths each target with its k nearest neighbours by cosine similarity.

    That keeps what similar clouds share, and damps what the teacher sees in one alone.

    Args:
        neighbors: Maximum number of neighbours.
        weight: Weight of the neighbours' mean, against 1 for the target itself. All have unit
            length.
        clouds_per_neighbor: Use at most one neighbour for so many clouds. In a small dataset, the
            nearest ones would be of other classes.
    """

    neighbors: int = 10
    weight: float = 1.5
    clouds_per_neighbor: int = 500

    def __post_init__(self) -> None:
        require_positive(neighbors=self.neighbors, clouds_per_neighbor=self.clouds_per_neighbor)

    def __call__(self, targets: Tensor) -> Tensor:
        """`[N, D]` to the same, centred and with a mean variance of 1."""
        count = min(self.neighbors, len(targets) // self.clouds_per_neighbor, len(targets) - 1)
        if not count:
            return targets
        with autocast(targets.device, torch.float32):
            unit = functional.normalize(targets)
            nearest = [
                (rows @ unit.T).topk(count + 1).indices for rows in unit.split(_ROWS_AT_ONCE)
            ]
            mixed = functional.embedding_bag(torch.cat(nearest)[:, 1:], unit, mode="mean")
        mixed.mul_(self.weight).add_(unit)
        mixed -= mixed.mean(dim=0)
        return mixed.div_(mixed.std())
