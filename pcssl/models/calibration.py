"""Weights and thresholds from a classifier's answers for samples that it has not learned."""

import math

import numpy as np
import torch
from torch import Tensor

_PRIOR = 3.0  # how firmly the weights are held at "the best member alone"
_UNSEEN_ERRORS = 0.3
_TEMPERATURES = 2 ** np.arange(-1.5, 2.5, 0.5)


def fit_weights(members: Tensor, labels: Tensor) -> Tensor:
    """`[M]` weights of `[N, M, classes]` log-probabilities, whose sum's softmax is calibrated.

    This is temperature scaling (Guo et al., 2017) for several models at once. As in Platt scaling,
    the targets allow for errors that were not seen, or few samples would give scores of 1. Few
    samples cannot show that a weak member helps, so all but the best start from 0.
    """
    from scipy.optimize import minimize

    values, (count, models, classes) = members.double(), members.shape
    doubt = _UNSEEN_ERRORS / (count + 2)
    targets = torch.full((count, classes), doubt / (classes - 1), dtype=torch.float64)
    targets[torch.arange(count), labels] = 1 - doubt

    fits = [
        (values / t).log_softmax(dim=2).mul(targets[:, None]).sum((0, 2)) for t in _TEMPERATURES
    ]
    start = models * torch.eye(models).double()[torch.stack(fits).amax(dim=0).argmax()]

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.from_numpy(point)
        scores = (values * weights[:, None]).sum(dim=1).log_softmax(dim=1)
        total = -(targets * scores).sum() + _PRIOR * (weights - start).square().sum() / 2
        slopes = torch.einsum("nc,nmc->m", scores.exp() - targets, values) + _PRIOR * (
            weights - start
        )
        return float(total), slopes.numpy()

    fitted = minimize(loss, np.ones(models), jac=True, bounds=[(0.01, None)] * models)
    return torch.from_numpy(fitted.x).float()


def threshold_above(values: Tensor, share: float) -> Tensor:
    """A new value like these exceeds it with that probability, or of few, with 1 / (N + 1)."""
    place = min(math.ceil((len(values) + 1) * (1 - share) - 1e-9), len(values))
    return values.kthvalue(max(1, place)).values
