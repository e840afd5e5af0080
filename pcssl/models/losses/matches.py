"""Losses on one scene's matched points: row i of `[P, D]` belongs to row i of another.

They also get the matches' `[P, 3]` places, in voxels. Without any match, they are 0.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import require_positive
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast


def cosines(first: Tensor, second: Tensor) -> Tensor:
    with autocast(first.device, torch.float32):
        return functional.normalize(first.float()) @ functional.normalize(second.float()).T


def picking_own(logits: Tensor) -> Tensor:
    """The cross-entropy of each row of `[P, P]` for its own column, as a mean."""
    return (logits.logsumexp(dim=1) - logits.diagonal()).sum() / max(1, len(logits))


@MODELS.register_module()
class PointInfoNCELoss(nn.Module):
    """Each point of the first view picks its match among all of the second's."""

    def __init__(self, temperature: float = 0.4) -> None:
        super().__init__()
        require_positive(temperature=temperature)
        self.temperature = temperature

    def forward(self, first: Tensor, second: Tensor, places: Tensor) -> Tensor:
        return picking_own(cosines(first, second) / self.temperature)
