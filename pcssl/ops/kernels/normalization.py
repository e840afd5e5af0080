"""Batch normalisation in eval mode, a residual and ReLU, in one pass on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .dispatch import launch, uses_numba


def can_normalize_in_place(features: Tensor, norm: Any, residual: Tensor | None = None) -> bool:
    if norm.training or torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    if not (uses_numba(features) and features.is_contiguous()):
        return False
    from .simd import LANES

    kinds = {features.dtype, norm.weight.dtype, (features if residual is None else residual).dtype}
    return kinds == {torch.float32} and not features.shape[-1] % LANES


def normalize_in_place(
    features: Tensor, norm: Any, relu: bool, residual: Tensor | None = None
) -> Tensor:
    """For `[N, C]` features, and an affine `norm` that keeps statistics."""
    from .numba_sparse_conv import finish

    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    shift, added = (
        norm.bias - norm.running_mean * scale,
        features[:0] if residual is None else residual,
    )
    floor = np.float32(0 if relu else -np.inf)
    launch(finish, len(features), features.numel(), features, scale, shift, added, floor)
    return features
