"""A GPU kernel is used only once it has equalled its PyTorch twin on that device."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from pcssl.errors import first_line

_VERDICTS: dict[Hashable, bool] = {}


def passes(
    op: str,
    variant: Callable[[], Hashable],
    device: torch.device,
    agrees: Callable[[], bool],
    title: str = "",
) -> bool:
    """Whether the kernel `agrees`, which is tried once for each `variant` that is compiled."""
    key: Hashable = (op, device)
    if key in _VERDICTS:  # Triton itself is missing
        return False
    try:
        key = (op, device, variant())
        if key in _VERDICTS:
            return _VERDICTS[key]
        fault = "" if agrees() else "it gives other results than PyTorch"
    except Exception as error:  # Triton's compiler and drivers share no base class of error
        fault = first_line(error)
    if fault:
        title = title or f"pcssl's Triton kernel for {op}"
        warnings.warn(
            f"{title} is not used on {device}: {fault}. The PyTorch form takes its place.",
            stacklevel=1,
        )
    _VERDICTS[key] = not fault
    return not fault


def probe_clouds(sizes: Sequence[int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Packed clouds. Every other one lies on a grid, which gives ties and repeats."""
    generator = torch.Generator().manual_seed(sum(sizes))
    clouds = [torch.rand(size, 3, generator=generator) for size in sizes]
    clouds[1::2] = [(4 * each).round() / 4 for each in clouds[1::2]]
    return torch.cat(clouds).to(device), torch.tensor([0, *accumulate(sizes)], device=device)
