"""The losses on matched points that take the place of `PointInfoNCELoss`."""

from itertools import pairwise, product

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError, require_positive
from pcssl.models.losses.matches import cosines, picking_own
from pcssl.registry import MODELS


def _distances(places: Tensor) -> Tensor:
    return torch.cdist(places, places, compute_mode="donot_use_mm_for_euclid_dist")


@MODELS.register_module()
class HardestContrastiveLoss(nn.Module):
    """Margins on the distances of unit features, to the match and to the nearest other.

    Args:
        apart: Points that lay at most this many voxels apart are no negatives.
    """

    def __init__(self, positive: float = 0.1, negative: float = 1.4, apart: float = 1.5) -> None:
        super().__init__()
        self.positive, self.negative, self.apart = positive, negative, apart

    def forward(self, first: Tensor, second: Tensor, places: Tensor) -> Tensor:
        squared = 2 - 2 * cosines(first, second)
        if not len(squared):
            return squared.sum()
        others = squared.masked_fill(_distances(places) <= self.apart, self.negative**2)
        hardest = torch.cat([others.amin(dim=1), others.amin(dim=0)]).clamp(min=1e-7).sqrt()
        pushing = (self.negative - hardest).relu().square().mean()
        return (squared.diagonal() - self.positive).relu().mean() + pushing


@MODELS.register_module()
class SceneContextLoss(nn.Module):
    """Contrastive Scene Contexts (Hou et al., 2021): InfoNCE within each region around a point.

    The regions are two shells, each split into above and below.

    Args:
        near, far: In voxels, where the shells begin. Nearer points are no negatives.
        sides: 2 also splits each region by the sign of y, which makes the paper's eight.
    """

    def __init__(
        self, temperature: float = 0.4, near: float = 2.0, far: float = 20.0, sides: int = 1
    ) -> None:
        super().__init__()
        require_positive(temperature=temperature)
        if sides not in (1, 2) or not 0 <= near < far:
            raise PcsslError("SceneContextLoss needs 0 ≤ near < far, and 1 or 2 sides.")
        self.temperature, self.bounds, self.sides = temperature, (near, far, torch.inf), sides

    def forward(self, first: Tensor, second: Tensor, places: Tensor) -> Tensor:
        logits, distances = cosines(first, second) / self.temperature, _distances(places)
        own = torch.eye(len(places), dtype=torch.bool, device=places.device)
        above, beside = (places[None, :, axis] > places[:, None, axis] for axis in (2, 1))
        shells = [(distances > low) & (distances <= high) for low, high in pairwise(self.bounds)]
        sides = [beside, ~beside] if self.sides == 2 else [~own]
        losses = [
            picking_own(logits.where(own | shell & half & side, -torch.inf))
            for shell, half, side in product(shells, (above, ~above), sides)
        ]
        return torch.stack(losses).mean()
