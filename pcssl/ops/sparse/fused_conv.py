"""Sparse convolution on CUDA: one kernel forward, and one for each gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..kernels.self_check import kernel_is_verified, triton_kernel
from .rulebooks import Rulebook
from .tables import Table

_ALIGNMENT = 16  # of the widths, as the matrix units need
_TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}
_convolve = triton_kernel("triton_sparse", "convolve")
_weight_gradient = triton_kernel("triton_sparse", "weight_gradient")


def fused_conv(features: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
    """By `[out, taps, in]` weights, in the features' type."""
    if torch.is_grad_enabled() and weight.requires_grad:
        rulebook.forward.pairs  # noqa: B018  (this waits for the device, so backward need not)
    out_width, _, in_width = weight.shape
    more_in, more_out = -in_width % _ALIGNMENT, -out_width % _ALIGNMENT
    if not (more_in or more_out):
        return _FusedConvolution.apply(features, weight, rulebook)
    weight = functional.pad(weight, (0, more_in, 0, 0, 0, more_out))
    return fused_conv(functional.pad(features, (0, more_in)), weight, rulebook)[:, :out_width]


def fused_conv_works(features: Tensor, weight: Tensor) -> bool:
    """Whether the kernels that this layer needs match plain PyTorch, on a random table."""
    dtype, device = features.dtype, features.device
    if dtype not in _TOLERANCES:
        return False
    out_width, in_width = (width + -width % _ALIGNMENT for width in weight.shape[::2])
    is_training = torch.is_grad_enabled()

    def agrees() -> bool:
        generator = torch.Generator().manual_seed(0)
        rows = torch.randint(-600, 200, (200, 3), generator=generator).clamp(min=-1).to(device)
        inputs, gradient, matrices = (
            torch.randn(shape, generator=generator).to(device, dtype)
            for shape in ((200, in_width), (200, out_width), (out_width, 3, in_width))
        )
        table = Table(rows.int())

        def around(values: Tensor) -> Tensor:
            return values.double()[rows] * (rows >= 0)[..., None]

        def is_close(found: Tensor, formula: str, left: Tensor, right: Tensor) -> bool:
            expected = torch.einsum(formula, around(left), right.double())
            return bool((found - expected).norm() < _TOLERANCES[dtype] * expected.norm())

        out = _convolve(inputs, matrices, table.tiles, 200, False)
        checks = [(out, "nti,oti->no", inputs, matrices)]
        if is_training:
            back = _convolve(gradient, matrices.transpose(0, 2), table.tiles, 200, True)
            checks.append((back, "nto,oti->ni", gradient, matrices.flip(1)))
            grad_weight = _weight_gradient(gradient, inputs, table.pairs)
            checks.append((grad_weight, "nti,no->oti", inputs, gradient))
        return all(is_close(*check) for check in checks)

    variant = (dtype, out_width, in_width, is_training)
    return kernel_is_verified("sparse_conv", lambda: variant, device, agrees)


class _FusedConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, rulebook: Rulebook) -> Tensor:
        features, weight = features.contiguous(), weight.to(features.dtype).contiguous()
        ctx.save_for_backward(features, weight)
        ctx.rulebook, table = rulebook, rulebook.forward
        return _convolve(features, weight, table.tiles, len(table), False)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (features, weight), book, gradient = ctx.saved_tensors, ctx.rulebook, gradient.contiguous()
        grad_features = grad_weight = None
        if ctx.needs_input_grad[0]:
            table, mirrored = book.reverse, book.backward is None
            transposed = weight.transpose(0, 2)
            grad_features = _convolve(gradient, transposed, table.tiles, len(table), mirrored)
        if ctx.needs_input_grad[1]:
            grad_weight = _weight_gradient(gradient, features, book.forward.pairs)
        return grad_features, grad_weight, None
