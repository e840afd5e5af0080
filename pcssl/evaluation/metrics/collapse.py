"""Signs of collapse, which need no labels."""

from typing import NamedTuple

import torch
from torch import Tensor

_LEAST_SPREAD = 1e-3
_LEAST_RANK = 3.0


class FeatureHealth(NamedTuple):
    """Two signs of collapse, which need no labels."""

    spread: float  # root mean square distance of the unit-length features from their mean: 0 to 1
    effective_rank: float  # exp of the entropy of the centred features' singular values
    collapsed: bool


def feature_health(features: Tensor) -> FeatureHealth:
    """Measure `[N, D]` features."""
    features = features.double()
    directions = torch.nn.functional.normalize(features, dim=1)
    spread = float(directions.var(dim=0, correction=0).sum().sqrt())
    singular = torch.linalg.svdvals(features - features.mean(dim=0))
    rank = (
        float(torch.special.entr(singular / singular.sum()).sum().exp()) if singular.any() else 0.0
    )
    # A handful of samples has a low rank however good the features are.
    collapsed = spread < _LEAST_SPREAD or rank < min(_LEAST_RANK, len(features) / 4)
    return FeatureHealth(spread, rank, collapsed)
