"""The Chamfer distance as FoldingNet defines it."""

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.registry import MODELS


@MODELS.register_module()
class MaxChamferLoss(nn.Module):
    """FoldingNet's Chamfer distance: the larger of the two directions' mean Euclidean distances.

    It takes `[B, N, 3]` and `[B, M, 3]` clouds, and averages over the batch.
    """

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        to_target = ops.knn(prediction, target, 1)[0].mean(dim=(1, 2))
        to_prediction = ops.knn(target, prediction, 1)[0].mean(dim=(1, 2))
        return torch.maximum(to_target, to_prediction).mean()
