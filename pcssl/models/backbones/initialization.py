"""Initial weights other than PyTorch's, for recipes whose authors start from them."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from pcssl.errors import require_choice

_SCHEMES: dict[str, Callable[[Tensor], Tensor]] = {
    "xavier_uniform": nn.init.xavier_uniform_,
    "xavier_normal": nn.init.xavier_normal_,
    "kaiming_normal": nn.init.kaiming_normal_,
    # Variance 1 / fan-in. Caffe calls this "xavier", and TFLearn "uniform_scaling".
    "lecun_uniform": partial(nn.init.kaiming_uniform_, nonlinearity="linear"),
}


def init_linear_layers(module: nn.Module, scheme: str | None) -> None:
    """Draw each `nn.Linear`'s weight by `scheme`, and zero its bias. None changes nothing."""
    if scheme is None:
        return
    require_choice("init", scheme, _SCHEMES)
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            _SCHEMES[scheme](layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
