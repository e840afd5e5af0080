"""Contrastive losses on the `[P, D]` features of one scene's matched points in two views.

Rows of equal index are the positive pairs. The losses also get the matches' `[P, 3]` coordinates,
in voxels. Without any match, they are 0.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import require_positive
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """`[P, P]` cosine similarities between the rows of two `[P, D]`, in float32."""
    with autocast(first.device, torch.float32):
        return functional.normalize(first.float()) @ functional.normalize(second.float()).T


def info_nce(logits: Tensor) -> Tensor:
    """Mean cross-entropy of the rows of `[P, P]` logits, with the positives on the diagonal."""
    return (logits.logsumexp(dim=1) - logits.diagonal()).sum() / max(1, len(logits))


@MODELS.register_module()
class PointInfoNCELoss(nn.Module):
    """PointContrast's InfoNCE loss on the `[P, D]` features of matched points.

    A point's negatives are the other points of the second view. The `[P, 3]` coordinates are not
    used.

    Args:
        temperature: Softmax temperature: cosine similarities are divided by it.

    Example:

        >>> loss = PointInfoNCELoss(temperature=1.0)
        >>> loss(torch.eye(2), torch.eye(2), torch.zeros(2, 3))  # ln(1 + 1 / e)
        tensor(0.3133)
    """

    def __init__(self, temperature: float = 0.4) -> None:
        super().__init__()
        require_positive(temperature=temperature)
        self.temperature = temperature

    def forward(self, first: Tensor, second: Tensor, coords: Tensor) -> Tensor:
        return info_nce(cosines(first, second) / self.temperature)
