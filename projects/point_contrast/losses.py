"""Alternatives to `PointInfoNCELoss`, on the same matched points."""

from itertools import pairwise, product

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError, require_positive
from pcssl.models.losses.matches import cosines, info_nce
from pcssl.registry import MODELS


def _distances(coords: Tensor) -> Tensor:
    return torch.cdist(coords, coords, compute_mode="donot_use_mm_for_euclid_dist")


@MODELS.register_module()
class HardestContrastiveLoss(nn.Module):
    """The hardest-contrastive margin loss, on the `[P, D]` features of matched points.

    Features are normalised to unit length. A point's hardest negative is the nearest feature of
    another point.

    Args:
        positive: Margin below which a positive pair's squared distance costs nothing.
        negative: Margin beyond which the hardest negative's distance costs nothing.
        apart: Points within this many voxels of each other are not used as negatives.
    """

    def __init__(self, positive: float = 0.1, negative: float = 1.4, apart: float = 1.5) -> None:
        super().__init__()
        self.positive, self.negative, self.apart = positive, negative, apart

    def forward(self, first: Tensor, second: Tensor, coords: Tensor) -> Tensor:
        squared = 2 - 2 * cosines(first, second)
        if not len(squared):
            return squared.sum()
        negatives = squared.masked_fill(_distances(coords) <= self.apart, self.negative**2)
        hardest = torch.cat([negatives.amin(dim=1), negatives.amin(dim=0)]).clamp(min=1e-7).sqrt()
        negative_loss = (self.negative - hardest).relu().square().mean()
        return (squared.diagonal() - self.positive).relu().mean() + negative_loss


@MODELS.register_module()
class SceneContextLoss(nn.Module):
    """Contrastive Scene Contexts (Hou et al., 2021): InfoNCE within each region around a point.

    The regions are two shells, each split into above and below.

    Args:
        temperature: Softmax temperature: cosine similarities are divided by it.
        near, far: Inner radii of the two shells, in voxels. Points within `near` are not used as
            negatives.
        sides: With 2, each region is also split along y, which gives the paper's eight.
    """

    def __init__(
        self, temperature: float = 0.4, near: float = 2.0, far: float = 20.0, sides: int = 1
    ) -> None:
        super().__init__()
        require_positive(temperature=temperature)
        if sides not in (1, 2) or not 0 <= near < far:
            raise PcsslError("SceneContextLoss needs 0 ≤ near < far, and 1 or 2 sides.")
        self.temperature, self.bounds, self.sides = temperature, (near, far, torch.inf), sides

    def forward(self, first: Tensor, second: Tensor, coords: Tensor) -> Tensor:
        logits, distances = cosines(first, second) / self.temperature, _distances(coords)
        is_positive = torch.eye(len(coords), dtype=torch.bool, device=coords.device)
        above, beside = (coords[None, :, axis] > coords[:, None, axis] for axis in (2, 1))
        shells = [(distances > low) & (distances <= high) for low, high in pairwise(self.bounds)]
        sides = [beside, ~beside] if self.sides == 2 else [~is_positive]
        losses = [
            info_nce(logits.where(is_positive | shell & half & side, -torch.inf))
            for shell, half, side in product(shells, (above, ~above), sides)
        ]
        return torch.stack(losses).mean()
