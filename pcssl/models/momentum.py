"""An exponential moving average (EMA) of a network's weights, as in BYOL, MoCo and DINO."""

from copy import deepcopy
from typing import TypeVar

import torch
from torch import nn

M = TypeVar("M", bound=nn.Module)


def make_ema(online: M) -> M:
    """A frozen copy. Copy the weights again in `prepare`, when they may be pre-trained."""
    return deepcopy(online).requires_grad_(False)


@torch.no_grad()
def update_ema(target: nn.Module, online: nn.Module, momentum: float) -> None:
    """target = momentum * target + (1 - momentum) * online. Call this in `after_step`."""
    torch._foreach_lerp_([*target.parameters()], [*online.parameters()], 1 - momentum)
