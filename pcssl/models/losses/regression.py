"""Losses between a prediction and a target of the same kind."""

from torch import Tensor, nn

from pcssl import ops
from pcssl.registry import MODELS


@MODELS.register_module()
class MSELoss(nn.Module):
    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return nn.functional.mse_loss(prediction.float(), target.float())


@MODELS.register_module()
class ChamferLoss(nn.Module):
    """`pcssl.ops.chamfer_distance` between `[B, N, 3]` and `[B, M, 3]`."""

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return ops.chamfer_distance(prediction, target)
