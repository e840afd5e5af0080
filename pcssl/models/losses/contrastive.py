"""Losses that draw row i of `[B, D]` towards row i of another, and away from all other rows.

The negatives come from the whole batch, however ranks and accumulation split it.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import require_positive
from pcssl.registry import MODELS
from pcssl.runtime.batch_split import gather_rows
from pcssl.runtime.devices import autocast


def _similarities(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Cosines `[2, B, 2, B]` of (side, row, side, row) in the whole batch, and the rows' places."""
    with autocast(first.device, torch.float32):
        own = functional.normalize(torch.stack([first.float(), second.float()], dim=1), dim=2)
        rows = gather_rows(own)
        cosines = torch.einsum("isd,jtd->sitj", rows, rows)
    return cosines, torch.arange(len(rows), device=rows.device)


@MODELS.register_module()
class NTXentLoss(nn.Module):
    """SimCLR's loss: the negatives are the other rows of both inputs."""

    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        require_positive(temperature=temperature)
        self.temperature = temperature

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        cosines, places = _similarities(first, second)
        logits = cosines.flatten(2).flatten(0, 1) / self.temperature
        itself = torch.cat([places, places + cosines.shape[3]])
        logits = logits.scatter(1, itself[:, None], -torch.inf)
        return functional.cross_entropy(logits, itself.roll(len(places)))


@MODELS.register_module()
class SymmetricInfoNCELoss(nn.Module):
    """CLIP's loss: each input picks its partner among the rows of the other.

    Args:
        temperature: Its first value. It is learned, and kept from falling below `least`.
    """

    def __init__(self, temperature: float = 0.07, least: float = 0.01) -> None:
        super().__init__()
        require_positive(temperature=temperature, least=least)
        self.log_scale = nn.Parameter(torch.tensor(-math.log(temperature)))
        self.most = -math.log(least)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        # Clamping the result instead would cut the gradient, and leave it stuck at the bound.
        self.log_scale.data.clamp_(max=self.most)
        cosines, places = _similarities(first, second)
        logits = torch.cat([cosines[0, :, 1], cosines[1, :, 0]]) * self.log_scale.exp()
        return functional.cross_entropy(logits, places.repeat(2))
