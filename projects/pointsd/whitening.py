"""Whitening a teacher's features, so that a few strong directions do not dominate the loss."""

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast

_ROWS_AT_ONCE = 4096


@MODELS.register_module()
class Whitening(nn.Module):
    """PCA whitening of `[N, D]` features, after standardising each channel.

    Args:
        strength: From 0, which only standardises, to 1, which whitens fully.
        floor: This fraction of the mean variance is added to each direction's, so that weak
            directions, which are mostly noise, are hardly amplified.
    """

    mean: Tensor
    matrix: Tensor

    def __init__(self, strength: float = 1.0, floor: float = 0.3) -> None:
        super().__init__()
        self.strength, self.floor = strength, floor
        # Fitted anew, to the same values, when a run resumes.
        self.register_buffer("mean", torch.empty(0), persistent=False)
        self.register_buffer("matrix", torch.empty(0), persistent=False)

    def fit(self, features: Tensor) -> None:
        """Choose the map that gives `[N, D]` features a mean variance of 1."""
        parts, count = features.split(_ROWS_AT_ONCE), len(features)
        mean = torch.stack([part.double().sum(dim=0) for part in parts]).sum(dim=0) / count
        covariance = mean.new_zeros(len(mean), len(mean))
        for part in parts:
            centered = part.double() - mean
            covariance.addmm_(centered.T, centered, alpha=1 / count)
        deviation = covariance.diagonal().sqrt()
        if not deviation.any():
            raise PcsslError(
                "The teacher gives every cloud the same target. Check that the clouds and their "
                "pictures differ."
            )
        deviation = deviation.clamp(min=1e-3 * float(deviation.mean()))
        variances, directions = torch.linalg.eigh(covariance / deviation.outer(deviation))
        gains = (variances.clamp(min=0) + self.floor * variances.mean()) ** (-self.strength / 2)
        gains /= (variances * gains**2).mean().sqrt()
        self.mean = mean.to(self.mean)
        self.matrix = (directions * gains / deviation[:, None]).to(self.matrix)

    def forward(self, features: Tensor) -> Tensor:
        with autocast(features.device, torch.float32):
            return (features.float() - self.mean) @ self.matrix
