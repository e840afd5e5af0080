"""Sparse convolution on the CPU, in float32: one kernel forward, and one for each gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..kernels.dispatch import kernel_op, launch
from .rulebooks import Rulebook


class CpuConvolution(torch.autograd.Function):
    """By `[out, taps, in]` weights."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.rulebook = rulebook
        matrices = weight.flatten(1).T.contiguous()  # torch transposes only matrices in blocks
        return _convolve(features, matrices.unflatten(0, weight.shape[1:]), rulebook.forward.rows)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (features, weight), book, gradient = ctx.saved_tensors, ctx.rulebook, gradient.contiguous()
        grad_features = grad_weight = None
        if ctx.needs_input_grad[0]:
            matrices = (weight.flip(1) if book.backward is None else weight).transpose(0, 1)
            grad_features = _convolve(gradient, matrices, book.reverse.rows)
        if ctx.needs_input_grad[1]:
            grad_weight = _weight_gradient(features, gradient, book.forward.rows).permute(2, 0, 1)
        return grad_features, grad_weight, None


@kernel_op("sparse_conv")
def _convolve(features: Tensor, matrices: Tensor, table: Tensor) -> Tensor:
    from ..kernels.numba_sparse_conv import TARGETS_AT_ONCE, convolve

    padded = _in_whole_vectors(matrices)
    out, blocks = features.new_empty(len(table), padded.shape[2]), -(-len(table) // TARGETS_AT_ONCE)
    launch(convolve, blocks, len(table) * padded.numel() // 64, features, padded, table, out)
    return out[:, : matrices.shape[2]].contiguous()


@kernel_op("sparse_conv_weight_gradient")
def _weight_gradient(features: Tensor, gradient: Tensor, table: Tensor) -> Tensor:
    from ..kernels.numba_sparse_conv import weight_gradient

    padded = _in_whole_vectors(gradient)
    out = features.new_empty(table.shape[1], features.shape[1], padded.shape[1])
    launch(weight_gradient, len(out), len(table) * out.numel() // 64, features, padded, table, out)
    return out[..., : gradient.shape[1]]


def _in_whole_vectors(values: Tensor) -> Tensor:
    from ..kernels.simd import LANES

    spare = -values.shape[-1] % LANES
    return functional.pad(values, (0, spare)) if spare else values
