"""An exponential moving average (EMA) of a network's weights, as in BYOL, MoCo and DINO."""

from copy import deepcopy
from typing import TypeVar

import torch
from torch import nn

M = TypeVar("M", bound=nn.Module)


def make_ema(online: M) -> M:
    """A copy of `online` that gets no gradients, as an EMA teacher or target network.

    Keep it as a module of the task. If `--pretrained` then loads the backbone, the copy starts from
    those weights too.
    """
    target = deepcopy(online).requires_grad_(False)
    vars(target)["_ema_of"] = online  # plain assignment would make it a submodule of the copy
    return target


def reset_emas(model: nn.Module) -> None:
    """Give every copy that `make_ema` made within `model` its online network's present weights."""
    for module in model.modules():
        if (online := vars(module).get("_ema_of")) is not None:
            # Not strict, since a method may have removed parts of the copy, such as a predictor.
            module.load_state_dict(online.state_dict(), strict=False)


@torch.no_grad()
def update_ema(target: nn.Module, online: nn.Module, momentum: float) -> None:
    """target = momentum * target + (1 - momentum) * online. Call this in `after_step`.

    Only parameters are averaged: the target keeps its own statistics of batch normalisation.
    """
    torch._foreach_lerp_([*target.parameters()], [*online.parameters()], 1 - momentum)
