"""The self-check of GPU kernels: each must match its PyTorch reference before it is used."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from importlib import import_module
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from pcssl.errors import first_line

_VERIFIED: dict[Hashable, bool] = {}


def kernel_is_verified(
    op: str, variant: Callable[[], Hashable], device: torch.device, agrees: Callable[[], bool]
) -> bool:
    """Run the check `agrees` once for each compiled `variant`, and warn if it fails."""
    key: Hashable = (op, device)
    if key in _VERIFIED:  # Triton itself is missing
        return False
    try:
        key = (op, device, variant())
        if key in _VERIFIED:
            return _VERIFIED[key]
        fault = "" if agrees() else "it gives other results than PyTorch"
    except Exception as error:  # Triton's compiler and drivers share no base class of error
        fault = first_line(error)
    if fault:
        warnings.warn(
            f"pcssl's Triton kernel for {op} is not used on {device}: {fault}. The PyTorch form "
            "takes its place.",
            stacklevel=1,
        )
    _VERIFIED[key] = not fault
    return not fault


def triton_kernel(module: str, name: str) -> Callable[..., Any]:
    """A function of a module beside this one. Triton may be missing, so it is imported on use."""
    imported = cache(lambda: import_module(f"{__package__}.{module}"))
    return lambda *arguments: getattr(imported(), name)(*arguments)


def checked_kernel(
    module: str,
    name: str,
    reference: Callable[..., Any],
    probe: Callable[..., Sequence[Any]],
    variant: Callable[..., Hashable],
) -> Callable[..., Any]:
    """A `triton_kernel` that gives way to `reference` unless their results are equal.

    Args:
        probe: From a call's arguments, small ones that reach the same compiled kernel.
        variant: From a call's arguments, what decides which kernel is compiled.
    """
    kernel = triton_kernel(module, name)

    def run(*arguments: Any) -> Any:
        def agrees() -> bool:
            small = probe(*arguments)
            return all(map(torch.equal, *(tree_leaves(f(*small)) for f in (kernel, reference))))

        works = kernel_is_verified(name, lambda: variant(*arguments), arguments[0].device, agrees)
        return (kernel if works else reference)(*arguments)

    return run


def probe_clouds(sizes: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Packed test clouds. Every second one lies on a grid, to provoke ties and duplicates."""
    generator = torch.Generator().manual_seed(sum(sizes))
    clouds = [torch.rand(size, 3, generator=generator) for size in sizes]
    clouds[1::2] = [(4 * cloud).round() / 4 for cloud in clouds[1::2]]
    return torch.cat(clouds).to(device), torch.tensor([0, *accumulate(sizes)], device=device)
