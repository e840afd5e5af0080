"""Losses between a prediction and a target of the same shape."""

from torch import Tensor, nn

from pcssl.registry import MODELS


@MODELS.register_module()
class MSELoss(nn.Module):
    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return nn.functional.mse_loss(prediction.float(), target.float())
