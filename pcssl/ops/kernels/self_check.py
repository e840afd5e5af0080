"""The self-check of GPU kernels: each must match its PyTorch reference before it is used."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from pcssl.errors import first_line

_VERIFIED: dict[Hashable, bool] = {}


def kernel_is_verified(
    op: str,
    variant: Callable[[], Hashable],
    device: torch.device,
    agrees: Callable[[], bool],
    title: str = "",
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
        title = title or f"pcssl's Triton kernel for {op}"
        warnings.warn(
            f"{title} is not used on {device}: {fault}. The PyTorch form takes its place.",
            stacklevel=1,
        )
    _VERIFIED[key] = not fault
    return not fault


def probe_clouds(sizes: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Packed test clouds. Every second one lies on a grid, to provoke ties and duplicates."""
    generator = torch.Generator().manual_seed(sum(sizes))
    clouds = [torch.rand(size, 3, generator=generator) for size in sizes]
    clouds[1::2] = [(4 * cloud).round() / 4 for cloud in clouds[1::2]]
    return torch.cat(clouds).to(device), torch.tensor([0, *accumulate(sizes)], device=device)
