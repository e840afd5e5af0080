"""Losses between a prediction and a target of the same kind."""

from torch import Tensor, nn

from pcssl import ops
from pcssl.registry import MODELS


@MODELS.register_module()
class MSELoss(nn.Module):
    """Mean squared error between two tensors of the same shape.

    Example:

        >>> MSELoss()(torch.zeros(2), torch.tensor([1.0, 3.0]))
        tensor(5.)
    """

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return nn.functional.mse_loss(prediction.float(), target.float())


@MODELS.register_module()
class SmoothL1Loss(nn.Module):
    """The mean of an error that is squared below `beta`, and absolute above it.

    Example:

        >>> SmoothL1Loss(beta=2)(torch.zeros(2), torch.tensor([1.0, 3.0]))
        tensor(1.1250)
    """

    def __init__(self, beta: float = 1.0) -> None:
        super().__init__()
        self.beta = beta

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        return nn.functional.smooth_l1_loss(prediction.float(), target.float(), beta=self.beta)


@MODELS.register_module()
class ChamferLoss(nn.Module):
    """Chamfer distance between `[B, N, 3]` and `[B, M, 3]` clouds.

    Args:
        squared: Sum the mean squared distances of both directions (Chamfer-L2). If false, average
            the mean Euclidean distances (Chamfer-L1).

    Example:

        >>> ChamferLoss()(torch.zeros(1, 4, 3), torch.ones(1, 5, 3))
        tensor(6.)
    """

    def __init__(self, squared: bool = True) -> None:
        super().__init__()
        self.squared = squared

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        if self.squared:
            return ops.chamfer_distance(prediction, target)
        to_target = ops.knn(prediction, target, 1)[0].mean()
        return (to_target + ops.knn(target, prediction, 1)[0].mean()) / 2
