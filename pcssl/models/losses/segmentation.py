"""The loss of labelling points."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.registry import MODELS


@MODELS.register_module()
class SegmentationLoss(nn.Module):
    """Cross-entropy of `[N, classes]` logits against `[N]` point labels, ignoring label -1.

    It is 0 if no point has a label.

    Args:
        lovasz: The weight of the Lovász-softmax loss (Berman et al., 2018) beside cross-entropy.

    Example:

        >>> SegmentationLoss()(torch.zeros(3, 2), torch.tensor([0, 1, -1]))  # ln 2
        tensor(0.6931)
    """

    def __init__(self, lovasz: float = 0.0) -> None:
        super().__init__()
        self.lovasz = lovasz

    def forward(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """`weights`, `[classes]`, make the cross-entropy a weighted mean."""
        logits, valid = logits.float(), labels >= 0
        total = functional.cross_entropy(logits, labels, weights, ignore_index=-1, reduction="sum")
        count = valid.sum() if weights is None else (weights[labels] * valid).sum()
        loss = total / count.where(count > 0, 1)
        if self.lovasz:
            loss = loss + self.lovasz * _lovasz(logits[valid].softmax(dim=1), labels[valid])
        return loss


def _lovasz(probabilities: Tensor, labels: Tensor) -> Tensor:
    """The convex extension of 1 - IoU, as a mean over the classes that are present."""
    present = labels.unique()
    one_hot = (labels == present[:, None]).float()
    errors, order = (one_hot - probabilities.T[present]).abs().sort(dim=1, descending=True)
    one_hot = one_hot.gather(1, order)
    sizes = one_hot.sum(dim=1, keepdim=True)
    # Column k holds 1 - IoU if the k + 1 points with the largest errors are misclassified.
    jaccard_losses = 1 - (sizes - one_hot.cumsum(dim=1)) / (sizes + (1 - one_hot).cumsum(dim=1))
    steps = jaccard_losses.diff(dim=1, prepend=torch.zeros_like(sizes))
    return (errors * steps).sum() / max(1, len(present))
