"""The weight initialisations that the papers use."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from pcssl.errors import require_choice, require_positive

_SCHEMES: dict[str, Callable[[Tensor], object]] = {
    "xavier_uniform": nn.init.xavier_uniform_,
    "xavier_normal": nn.init.xavier_normal_,
    "kaiming_normal": nn.init.kaiming_normal_,
    # Variance 1 / fan-in. Caffe calls this "xavier", and TFLearn "uniform_scaling".
    "lecun_uniform": partial(nn.init.kaiming_uniform_, nonlinearity="linear"),
}


def checked_std(init_std: float | str | None) -> float | None:
    """Validate `init_std`. None and `"pytorch"` both give None, for PyTorch's initialisation."""
    if isinstance(init_std, str):
        require_choice("init_std, if it is not a number,", init_std, ["pytorch"])
        return None
    if init_std is not None:
        require_positive(init_std=init_std)
    return init_std


def init_normal(network: nn.Module, init_std: float | str | None) -> None:
    """Draw the linear layers' weights from N(0, init_std²), and zero their biases."""
    if (std := checked_std(init_std)) is not None:
        init_linear_layers(network, partial(nn.init.trunc_normal_, std=std))


def init_linear_layers(network: nn.Module, init: str | Callable[[Tensor], object] | None) -> None:
    """Initialise the weights of all linear and attention layers, and zero their biases.

    Args:
        init: A scheme's name, or a function that fills a weight. None changes nothing.
    """
    if init is None:
        return
    if isinstance(init, str):
        require_choice("init", init, _SCHEMES)
    draw = _SCHEMES[init] if isinstance(init, str) else init
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            draw(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        elif isinstance(layer, nn.MultiheadAttention):
            draw(layer.in_proj_weight)  # whose bias starts at zero
