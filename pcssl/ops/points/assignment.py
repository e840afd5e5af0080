"""Optimal one-to-one matching, also known as Hungarian matching."""

import numpy as np
import torch
from torch import Tensor

from pcssl.runtime.devices import send

from ..kernels.dispatch import uses_kernels
from ..kernels.self_check import checked_kernel

_MAX_IN_REGISTERS = 8192
_LARGEST_COST = 1e18  # whose sums stay finite


def linear_assignment(costs: Tensor) -> Tensor:
    """For `[B, R, C]` costs with R ≤ C: each row's own column, `[B, R]`, at the least total cost.

    Costs that are not finite count as 0. On CUDA nothing waits for the result, and since sums are
    float32 there, matchings whose totals differ only by rounding may fall either way.
    """
    if costs.ndim != 3 or costs.shape[1] > costs.shape[2]:
        raise ValueError(f"costs must be [B, R, C] with R ≤ C, not {list(costs.shape)}")
    costs = costs.detach().float().nan_to_num(0, 0, 0).clamp_(-_LARGEST_COST, _LARGEST_COST)
    if not costs.numel():
        return costs.new_zeros(costs.shape[:2], dtype=torch.long)
    if costs.is_cuda and uses_kernels(costs) and costs.shape[2] <= _MAX_IN_REGISTERS:
        return _assign_triton(costs)
    return _assign_scipy(costs)


def _assign_scipy(costs: Tensor) -> Tensor:
    from scipy.optimize import linear_sum_assignment

    columns = [linear_sum_assignment(problem)[1] for problem in costs.cpu().numpy()]
    return send(np.stack(columns), costs.device, torch.long)


def _probe(costs: Tensor) -> tuple[Tensor]:
    shape = (2, min(40, costs.shape[2]), costs.shape[2])
    return (torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(costs),)


_assign_triton = checked_kernel(
    "triton_graphs", "assign", _assign_scipy, _probe, lambda costs: costs.shape[2]
)
