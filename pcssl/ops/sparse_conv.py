"""Convolution on sparse grids, on any device.

A weight is `[out, taps × in]`: a dense kernel `[out, x, y, z, in]`, flattened.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.runtime.devices import autocast, current_dtype

from .backend import uses_kernels
from .rulebooks import Rulebook, Rules, submanifold_rulebook
from .spconv_backend import spconv_convolution, spconv_works
from .voxels import Grid


def submanifold_conv(features: Tensor, weight: Tensor, grid: Grid) -> Tensor:
    """`[voxels, in]` to `[voxels, out]` on the same cells. The weight gives the kernel's size."""
    size = round((weight.shape[1] / features.shape[1]) ** (1 / 3))
    if size == 1:
        return functional.linear(features, weight)
    shape = (weight.shape[0], size, features.shape[1])
    if features.is_cuda and uses_kernels(features) and spconv_works(shape, features.device, _own):
        return spconv_convolution(features, weight, grid, size)
    return _own(features, weight, grid, size)


def _own(features: Tensor, weight: Tensor, grid: Grid, size: int) -> Tensor:
    return sparse_conv(features, weight, submanifold_rulebook(grid, size))


def sparse_conv(features: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
    """`[sources, in]` to `[targets, out]`. Sums have a fixed order, also on a GPU."""
    taps, rows = len(rulebook.forward.counts), len((rulebook.backward or rulebook.forward).starts)
    if features.shape != (rows, weight.shape[1] / taps):
        raise ValueError(
            f"features {list(features.shape)} and weight {list(weight.shape)} do not fit {rows} "
            f"voxels and {taps} taps"
        )
    if (dtype := current_dtype(features.device)) != torch.float32:
        features, weight = features.to(dtype), weight.to(dtype)
    with autocast(features.device, torch.float32):
        return _Convolution.apply(features, weight.unflatten(1, (taps, -1)), rulebook)


class _Convolution(torch.autograd.Function):
    """Keeps only its input for the backward pass, where autograd would keep every tap's rows."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.rulebook, rules = rulebook, rulebook.forward
        products = features.new_empty(len(rules.sources), len(weight))
        for matrix, sources, out in zip(
            weight.permute(1, 2, 0).contiguous(),
            rules.sources.split(rules.counts),
            products.split(rules.counts),
            strict=True,
        ):
            torch.mm(features.index_select(0, sources), matrix, out=out)
        return _summed(products, rules)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (features, weight), book = ctx.saved_tensors, ctx.rulebook
        rules, gradient = book.backward or book.forward, gradient.contiguous()
        matrices = weight.transpose(0, 1).contiguous()
        of_weight, wanted = torch.empty_like(matrices), ctx.needs_input_grad[0]
        products = features.new_empty(len(rules.sources), features.shape[1] * wanted)
        taps = range(len(matrices))
        for tap, outputs, inputs, out in zip(
            taps if book.backward else reversed(taps),
            *(each.split(rules.counts) for each in (rules.sources, rules.targets, products)),
            strict=True,
        ):
            arriving = gradient.index_select(0, outputs)
            torch.mm(arriving.T, features.index_select(0, inputs), out=of_weight[tap])
            if wanted:
                torch.mm(arriving, matrices[tap], out=out)
        return _summed(products, rules) if wanted else None, of_weight.transpose(0, 1), None


def _summed(products: Tensor, rules: Rules) -> Tensor:
    return functional.embedding_bag(rules.by_target, products, rules.starts, mode="sum")
