"""The earth mover's distance between equally large clouds."""

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import PcsslError, require_positive
from pcssl.ops.points.neighbors import gather
from pcssl.ops.points.packing import squared_distances
from pcssl.registry import MODELS

_COSTS_AT_ONCE = (1 << 18, 1 << 26)  # on a CPU and on a GPU


@MODELS.register_module()
class EarthMoverLoss(nn.Module):
    """Earth mover's distance (EMD) between two `[B, N, 3]` clouds.

    It is the mean squared distance under the optimal one-to-one matching.

    Args:
        block: The matching is exact up to this many points. Its cost is cubic, so larger clouds are
            split at their medians into blocks of at most this size.

    Example:

        >>> points = torch.rand(1, 16, 3)
        >>> EarthMoverLoss()(points, points.flip(1))
        tensor(0.)
    """

    def __init__(self, block: int = 512) -> None:
        super().__init__()
        require_positive(block=block)
        self.block = block

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        if prediction.shape != target.shape:
            raise PcsslError(
                f"EarthMoverLoss matches equally many points, not {prediction.shape[1]} with "
                f"{target.shape[1]}. Make them agree, or use ChamferLoss."
            )
        with torch.no_grad():
            clouds = prediction.float().nan_to_num(0, 0, 0), target.float().nan_to_num(0, 0, 0)
            assignment = self._match(*clouds)
        return (prediction.float() - gather(target.float(), assignment)).square().sum(dim=2).mean()

    def _match(self, first: Tensor, second: Tensor) -> Tensor:
        """`[B, N]`: for each point of `first`, its partner's row in `second`."""
        count, size = first.shape[:2]
        if size <= self.block:
            step = max(1, _COSTS_AT_ONCE[first.is_cuda] // size**2)
            costs = map(squared_distances, first.split(step), second.split(step))
            return torch.cat(list(map(ops.linear_assignment, costs)))
        axis = second.std(dim=1, keepdim=True).argmax(dim=2, keepdim=True)
        orders = [cloud.take_along_dim(axis, 2)[..., 0].argsort(dim=1) for cloud in (first, second)]
        first, second = map(gather, (first, second), orders)
        middle = (size + 1) // 2
        if size % 2:
            lower = self._match(first[:, :middle], second[:, :middle])
            upper = self._match(first[:, middle:], second[:, middle:])
        else:  # as one batch
            halves = (cloud.view(2 * count, middle, 3) for cloud in (first, second))
            lower, upper = self._match(*halves).view(count, 2, middle).unbind(dim=1)
        partners = orders[1].gather(1, torch.cat([lower, upper + middle], dim=1))
        return partners.scatter(1, orders[0], partners)
