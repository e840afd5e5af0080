"""A linear layer followed by the maximum over each group's points."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.runtime.devices import current_dtype

from ..kernels.dispatch import kernel_op, launch, uses_numba
from ..kernels.linear import linear

# The layer's outputs are computed in chunks of this size, which fit in the CPU cache.
_OUTPUTS_AT_ONCE = 1 << 19


def linear_max(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`[..., K, C]` to `[..., width]`: the largest of the layer's outputs over each group of `K`.

    One point of a group decides each output. On the CPU, the backward pass visits only those, and
    the other outputs are never stored.
    """
    if weight.dtype != torch.float32 or not uses_numba(values):
        return functional.linear(values, weight, bias).max(dim=-2).values
    dtype = current_dtype(values.device)
    largest, _ = _linear_max(values.reshape(-1, *values.shape[-2:]).to(dtype), weight.to(dtype))
    largest = largest.view(*values.shape[:-2], len(weight))
    return largest if bias is None else largest + bias


@kernel_op("linear_max")
def _linear_max(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    from ..kernels.numba_pooling import largest_in_groups

    outputs = _allocate(values, weight)
    step = max(1, _OUTPUTS_AT_ONCE * torch.get_num_threads() // (values.shape[1] * len(weight)))
    for chunk, *out in zip(*(tensor.split(step) for tensor in (values, *outputs)), strict=True):
        products = linear(chunk, weight).float()
        launch(largest_in_groups, len(chunk), products.numel(), products, *out)
    return outputs


def _allocate(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    shape = (values.shape[0], weight.shape[0])
    return values.new_empty(shape, dtype=torch.float32), values.new_empty(shape, dtype=torch.int32)


@kernel_op("linear_max_backward")
def _gradients(
    gradient: Tensor, winners: Tensor, values: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    from ..kernels.numba_pooling import input_gradient, weight_gradient

    dtype, values, weight = values.dtype, values.float(), weight.float()
    grad_values, grad_weight = values.new_empty(values.shape), weight.new_zeros(weight.shape)
    work = gradient.numel() * values.shape[2]
    launch(input_gradient, len(values), work, gradient, winners, weight, grad_values)
    launch(weight_gradient, len(weight), work, gradient, winners, values, grad_weight)
    return grad_values.to(dtype), grad_weight.to(dtype)


def _setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs)


torch.library.register_fake(_linear_max, _allocate)
torch.library.register_fake(
    _gradients, lambda _, __, *inputs: tuple(x.new_empty(x.shape) for x in inputs)
)
torch.library.register_autograd(
    _linear_max,
    lambda ctx, gradient, _: _gradients(gradient, *ctx.saved_tensors),
    setup_context=_setup_context,
)
