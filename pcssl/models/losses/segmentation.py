"""The loss of labelling points."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.registry import MODELS


@MODELS.register_module()
class SegmentationLoss(nn.Module):
    """`[N, classes]` logits against `[N]` labels, of which -1 is none. Without any, it is 0.

    Args:
        lovasz: The weight of the Lovász-softmax loss (Berman et al., 2018) beside cross-entropy.
    """

    def __init__(self, lovasz: float = 0.0) -> None:
        super().__init__()
        self.lovasz = lovasz

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits, known = logits.float(), labels >= 0
        total = functional.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
        loss = total / known.sum().clamp(min=1)
        if self.lovasz:
            loss = loss + self.lovasz * _lovasz(logits[known].softmax(dim=1), labels[known])
        return loss


def _lovasz(probabilities: Tensor, labels: Tensor) -> Tensor:
    """The convex extension of 1 - IoU, as a mean over the classes that are present."""
    present = labels.unique()
    truth = (labels == present[:, None]).float()
    errors, order = (truth - probabilities.T[present]).abs().sort(dim=1, descending=True)
    truth = truth.gather(1, order)
    sizes = truth.sum(dim=1, keepdim=True)
    # The loss in IoU if the worst so many points were wrong.
    lost = 1 - (sizes - truth.cumsum(dim=1)) / (sizes + (1 - truth).cumsum(dim=1))
    steps = lost.diff(dim=1, prepend=torch.zeros_like(sizes))
    return (errors * steps).sum() / max(1, len(present))
