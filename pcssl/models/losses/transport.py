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
    """The mean squared distance between `[B, N, 3]` clouds, under the best one-to-one matching.

    Args:
        block: The matching is exact up to so many points. Larger clouds are first halved at their
            medians, since its cost is cubic.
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
        partners, every = np.empty(target.shape[:2], np.int64), np.arange(target.shape[1])
        for row, (own, other) in zip(partners, both.cpu().numpy(), strict=True):
            for mine, theirs in self._blocks(own, other, every, every):
                row[mine] = theirs[
                    linear_sum_assignment(cdist(own[mine], other[theirs], "sqeuclidean"))[1]
                ]
        matched = gather(target.float(), send(partners, target.device))
        return (prediction.float() - matched).square().sum(dim=2).mean()

    def _blocks(
        self, own: np.ndarray, other: np.ndarray, mine: np.ndarray, theirs: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if len(mine) <= self.block:
            yield mine, theirs
            return
        axis = other[theirs].std(axis=0).argmax()
        halves = (
            np.array_split(rows[cloud[rows, axis].argsort()], 2)
            for cloud, rows in ((own, mine), (other, theirs))
        )
        for pair in zip(*halves, strict=True):
            yield from self._blocks(own, other, *pair)
