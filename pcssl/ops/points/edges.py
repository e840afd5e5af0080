"""Pooling over each point's neighbours, without a tensor of all edges."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..kernels.dispatch import uses_kernels
from ..kernels.self_check import checked_kernel


def neighbor_sum_and_max(values: Tensor, neighbors: Tensor) -> tuple[Tensor, Tensor]:
    """The sum and the maximum of `[N, C]` float32 values, over each row of `[N, k]` indices."""
    if values.is_cuda and uses_kernels(values):
        return _pool(values, neighbors)[:2]
    sums = functional.embedding_bag(neighbors, values, mode="sum")
    return sums, functional.embedding_bag(neighbors, values, mode="max")


def _pool_torch(values: Tensor, neighbors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    edges = values[neighbors]
    maxima, winners = edges.max(dim=1)
    return edges.sum(dim=1), maxima, winners.short()


def _spread_torch(
    grad_sums: Tensor, grad_maxima: Tensor, winners: Tensor, neighbors: Tensor
) -> Tensor:
    out = grad_sums.new_zeros(grad_sums.shape)
    for slot, rows in enumerate(neighbors.T):
        out.index_add_(0, rows, grad_sums + grad_maxima * (winners == slot))
    return out


def _probe(values: Tensor, neighbors: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers, whose sums are exact in any order."""
    generator = torch.Generator().manual_seed(0)
    small = torch.randint(-99, 99, (50, values.shape[1]), generator=generator)
    rows = torch.randint(50, (50, neighbors.shape[1]), generator=generator)
    return small.to(values), rows.to(neighbors)


def _gradient_probe(gradient: Tensor, _: Tensor, __: Tensor, neighbors: Tensor) -> tuple[Any, ...]:
    values, rows = _probe(gradient, neighbors)
    return values, values.flip(0), _pool_torch(values, rows)[2], rows


def _widths(*tensors: Tensor) -> tuple[int, int]:
    return tensors[0].shape[1], tensors[-1].shape[1]


_pool_triton = checked_kernel("triton_graphs", "sum_and_max", _pool_torch, _probe, _widths)
_spread_triton = checked_kernel(
    "triton_graphs", "sum_and_max_gradient", _spread_torch, _gradient_probe, _widths
)


@torch.library.custom_op("pcssl::neighbor_sum_and_max", mutates_args=())
def _pool(values: Tensor, neighbors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return _pool_triton(values, neighbors)


@torch.library.custom_op("pcssl::neighbor_sum_and_max_backward", mutates_args=())
def _spread(grad_sums: Tensor, grad_maxima: Tensor, winners: Tensor, neighbors: Tensor) -> Tensor:
    # The kernel adds atomically, in no fixed order.
    spread = _spread_torch if torch.are_deterministic_algorithms_enabled() else _spread_triton
    return spread(grad_sums, grad_maxima, winners, neighbors)


_pool.register_fake(
    lambda values, _: tuple(
        values.new_empty(values.shape, dtype=kind) for kind in (None, None, torch.int16)
    )
)
_spread.register_fake(lambda gradient, *_: gradient.new_empty(gradient.shape))
_pool.register_autograd(
    lambda ctx, sums, maxima, _: (_spread(sums, maxima, *ctx.saved_tensors), None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output[2], inputs[1]),
)
