"""Linear layers through oneDNN. On AMD's processors, PyTorch's usual library is half as fast.

This is for shapes that repeat: oneDNN keeps megabytes for each one that it has seen.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
)
_LEAST_PRODUCTS = 1 << 21  # which repay the making of a kernel for each new shape


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, for where no gradient is wanted."""
    is_plain = input.is_cpu and input.dtype == weight.dtype == torch.float32 and weight.ndim == 2
    is_large = input.ndim > 1 and input.numel() * len(weight) >= _LEAST_PRODUCTS
    if _HAS_ONEDNN and is_plain and is_large and not torch.is_autocast_enabled("cpu"):
        return torch.ops.mkldnn._linear_pointwise(input, weight.contiguous(), bias, "none", [], "")
    return functional.linear(input, weight, bias)


class FastLinear(TorchFunctionMode):
    """Within it, every linear layer that needs no gradient runs as `linear`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_linear = func is functional.linear and not torch.is_grad_enabled()
        return (linear if is_linear else func)(*args, **(kwargs or {}))
