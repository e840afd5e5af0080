"""Convolution on sparse grids, on any device.

A weight is `[out, taps × in]`: a dense kernel `[out, x, y, z, in]`, flattened.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.runtime.devices import autocast, current_dtype

from ..kernels.dispatch import uses_kernels, uses_numba
from .cpu_conv import CpuConvolution
from .fused_conv import fused_conv, fused_conv_works
from .rulebooks import Rulebook, submanifold_rulebook
from .tables import Rules
from .voxels import Grid


def submanifold_conv(features: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    """`[voxels, in]` to `[voxels, out]` on the same cells. The weight gives the kernel's size."""
    size = round((weight.shape[1] / features.shape[1]) ** (1 / 3))
    if size == 1 and not uses_numba(features):
        return functional.linear(features, weight)
    return sparse_conv(features, weight, submanifold_rulebook(grid, size))


def sparse_conv(features: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
    """`[sources, in]` to `[targets, out]`. Sums have a fixed order, also on a GPU."""
    taps, rows = rulebook.forward.rows.shape[1], len(rulebook.reverse)
    if features.shape != (rows, weight.shape[1] / taps):
        raise ValueError(
            f"features {list(features.shape)} and weight {list(weight.shape)} do not fit {rows} "
            f"voxels and {taps} taps"
        )
    if (dtype := current_dtype(features.device)) != torch.float32:
        features = features.to(torch.float32 if features.is_cpu else dtype)
    weight = weight.unflatten(1, (taps, -1))
    if features.is_cuda and uses_kernels(features) and fused_conv_works(features, weight):
        return fused_conv(features, weight, rulebook)
    if uses_numba(features) and features.dtype == torch.float32:
        return CpuConvolution.apply(features, weight.float(), rulebook)
    with autocast(features.device, torch.float32):
        return _Convolution.apply(features, weight.to(features.dtype), rulebook)


class _Convolution(torch.autograd.Function):
    """In plain PyTorch. It keeps only its input, where autograd would keep every tap's rows."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.rulebook, rules = rulebook, rulebook.forward.rules
        matrices = weight.permute(1, 2, 0).contiguous()
        products = features.new_empty(len(rules.sources), len(weight))
        parts = _by_tap(rules, rules.sources, products)
        for matrix, sources, out in zip(matrices, *parts, strict=True):
            torch.mm(features.index_select(0, sources), matrix, out=out)
        return _summed(products, rules)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        features, weight = ctx.saved_tensors
        book, needs_input_grad = ctx.rulebook, ctx.needs_input_grad[0]
        rules, gradient = book.reverse.rules, gradient.contiguous()
        matrices = weight.transpose(0, 1).contiguous()
        grad_weight = torch.zeros_like(matrices)
        taps = list(zip(matrices, grad_weight, strict=True))[:: -1 if book.backward is None else 1]
        products = features.new_empty(len(rules.sources), features.shape[1] * needs_input_grad)
        parts = _by_tap(rules, rules.sources, rules.targets, products)
        for (matrix, grad_matrix), outputs, inputs, out in zip(taps, *parts, strict=True):
            grad_outputs = gradient.index_select(0, outputs)
            grad_matrix.addmm_(grad_outputs.T, features.index_select(0, inputs))
            if needs_input_grad:
                torch.mm(grad_outputs, matrix, out=out)
        grad_features = _summed(products, rules) if needs_input_grad else None
        return grad_features, grad_weight.transpose(0, 1), None


def _by_tap(rules: Rules, *pair_values: Tensor) -> list[tuple[Tensor, ...]]:
    return [values.split(rules.counts) for values in pair_values]


def _summed(products: Tensor, rules: Rules) -> Tensor:
    return functional.embedding_bag(rules.by_target, products, rules.starts, mode="sum")
