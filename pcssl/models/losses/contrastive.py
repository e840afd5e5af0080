"""Contrastive losses on two `[B, D]` inputs, whose rows of equal index are the positive pairs.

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
    """`[2, B, 2, B]` cosines by (view, row, view, row) over all ranks, and `arange(B)`."""
    with autocast(first.device, torch.float32):
        pairs = torch.stack([first.float(), second.float()], dim=1)
        rows = gather_rows(functional.normalize(pairs, dim=2))
        cosines = torch.einsum("isd,jtd->sitj", rows, rows)
    return cosines, torch.arange(len(rows), device=rows.device)


@MODELS.register_module()
class NTXentLoss(nn.Module):
    """SimCLR's NT-Xent loss on two `[B, D]` views. All other rows of both are negatives.

    Args:
        temperature: Softmax temperature: cosine similarities are divided by it.

    Example:

        >>> NTXentLoss(temperature=1.0)(torch.eye(2), torch.eye(2))  # ln(1 + 2 / e)
        tensor(0.5514)
    """

    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        require_positive(temperature=temperature)
        self.temperature = temperature

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        cosines, indices = _similarities(first, second)
        logits = cosines.flatten(2).flatten(0, 1) / self.temperature
        self_columns = torch.cat([indices, indices + cosines.shape[3]])
        logits = logits.scatter(1, self_columns[:, None], -torch.inf)
        return functional.cross_entropy(logits, self_columns.roll(len(indices)))


@MODELS.register_module()
class SymmetricInfoNCELoss(nn.Module):
    """CLIP's symmetric InfoNCE loss on two `[B, D]` inputs, with a learned temperature.

    A row's negatives are the other rows of the other input.

    Args:
        temperature: Initial value of the temperature.
        least: Lower bound of the temperature.

    Example:

        >>> loss = SymmetricInfoNCELoss(temperature=1.0)
        >>> loss(torch.eye(2), torch.eye(2)).detach()  # ln(1 + 1 / e)
        tensor(0.3133)
    """

    def __init__(self, temperature: float = 0.07, least: float = 0.01) -> None:
        super().__init__()
        require_positive(temperature=temperature, least=least)
        self.log_scale = nn.Parameter(torch.tensor(-math.log(temperature)))
        self.max_log_scale = -math.log(least)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        # Clamping the result instead would cut the gradient, and leave it stuck at the bound.
        self.log_scale.data.clamp_(max=self.max_log_scale)
        cosines, indices = _similarities(first, second)
        logits = torch.cat([cosines[0, :, 1], cosines[1, :, 0]]) * self.log_scale.exp()
        return functional.cross_entropy(logits, indices.repeat(2))
