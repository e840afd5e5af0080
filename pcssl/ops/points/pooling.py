"""A linear layer followed by the maximum over each group's points."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.runtime.devices import current_dtype

from ..kernels.dispatch import launch, uses_numba

# So many of the layer's outputs are made at a time, and stay in the processor's cache.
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


@torch.library.custom_op("pcssl::linear_max", mutates_args=(), device_types="cpu")
def _linear_max(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    from ..kernels.numba_pooling import largest_in_groups

    outputs = _allocate(values, weight)
    step = max(1, _OUTPUTS_AT_ONCE * torch.get_num_threads() // (values.shape[1] * len(weight)))
    for own, *out in zip(*(each.split(step) for each in (values, *outputs)), strict=True):
        products = (own @ weight.T).float()
        launch(largest_in_groups, len(own), products.numel(), products, *out)
    return outputs


def _allocate(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    shape = (values.shape[0], weight.shape[0])
    return values.new_empty(shape, dtype=torch.float32), values.new_empty(shape, dtype=torch.int32)


@torch.library.custom_op("pcssl::linear_max_backward", mutates_args=(), device_types="cpu")
def _gradients(
    gradient: Tensor, winners: Tensor, values: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    from ..kernels.numba_pooling import to_weights, to_winners

    dtype, values, weight = values.dtype, values.float(), weight.float()
    of_values, of_weight = values.new_empty(values.shape), weight.new_zeros(weight.shape)
    work = gradient.numel() * values.shape[2]
    launch(to_winners, len(values), work, gradient, winners, weight, of_values)
    launch(to_weights, len(weight), work, gradient, winners, values, of_weight)
    return of_values.to(dtype), of_weight.to(dtype)


def _remember(ctx: Any, inputs: tuple[Tensor, Tensor], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], *inputs)


_linear_max.register_fake(_allocate)
_gradients.register_fake(lambda _, __, *given: tuple(each.new_empty(each.shape) for each in given))
_linear_max.register_autograd(
    lambda ctx, gradient, _: _gradients(gradient, *ctx.saved_tensors), setup_context=_remember
)
