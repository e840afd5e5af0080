"""The earth mover's distance between equally large clouds."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError, require_positive
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.devices import send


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
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        if prediction.shape != target.shape:
            raise PcsslError(
                f"EarthMoverLoss matches equally many points, not {prediction.shape[1]} with "
                f"{target.shape[1]}. Make them agree, or use ChamferLoss."
            )
        both = torch.stack([prediction.float(), target.float()], dim=1).detach().nan_to_num(0, 0, 0)
        assignment, all_rows = np.empty(target.shape[:2], np.int64), np.arange(target.shape[1])
        for row, (first, second) in zip(assignment, both.cpu().numpy(), strict=True):
            for first_rows, second_rows in self._blocks(first, second, all_rows, all_rows):
                costs = cdist(first[first_rows], second[second_rows], "sqeuclidean")
                row[first_rows] = second_rows[linear_sum_assignment(costs)[1]]
        matched = gather(target.float(), send(assignment, target.device))
        return (prediction.float() - matched).square().sum(dim=2).mean()

    def _blocks(
        self, first: np.ndarray, second: np.ndarray, first_rows: np.ndarray, second_rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if len(first_rows) <= self.block:
            yield first_rows, second_rows
            return
        axis = second[second_rows].std(axis=0).argmax()
        halves = (
            np.array_split(rows[cloud[rows, axis].argsort()], 2)
            for cloud, rows in ((first, first_rows), (second, second_rows))
        )
        for pair in zip(*halves, strict=True):
            yield from self._blocks(first, second, *pair)
