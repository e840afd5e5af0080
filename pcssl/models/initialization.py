"""The papers' ways to draw a network's first weights."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from pcssl.errors import require_choice, require_positive


def init_normal(network: nn.Module, std: float | str | None) -> None:
    """Draw the linear layers' weights from N(0, std²), and zero their biases.

    None and `"pytorch"` keep PyTorch's own initialisation.
    """
    if isinstance(std, str):
        require_choice("init_std, if it is not a number,", std, ["pytorch"])
    elif std is not None:
        require_positive(init_std=std)
        init_linear_layers(network, partial(nn.init.trunc_normal_, std=std))


def init_linear_layers(network: nn.Module, draw: Callable[[Tensor], object]) -> None:
    """Fill each linear layer's weight with `draw` and zero its bias, attention's included."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            draw(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        elif isinstance(layer, nn.MultiheadAttention):
            draw(layer.in_proj_weight)  # whose bias starts at zero
