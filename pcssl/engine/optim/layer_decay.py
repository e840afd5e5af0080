"""Layer-wise learning-rate decay (BEiT, MAE), for any backbone."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


def layer_scales(
    backbone: nn.Module, run_forward: Callable[[], object], decay_rate: float
) -> dict[Tensor, float]:
    """The factor on each backbone weight's learning rate, by timm's rule for a ViT.

    The last of L blocks gets `decay_rate`, the first `decay_rate ** L`, and whatever precedes it
    `decay_rate ** (L + 1)`. Any other weight, such as a final norm, joins the block before it.
    The order is that of a forward pass, which may differ from the order of construction.
    """
    with _LastUse() as last_use:
        run_forward()

    def position(weight: Tensor) -> int:
        return last_use.positions.get(id(weight), -1)

    blocks = (
        list(_elements(backbone, nn.ModuleList))
        or list(_elements(backbone, nn.Sequential))
        or list(backbone.children())
    )
    block_of = {weight: block for block in blocks for weight in block.parameters()}
    ends = {
        block: max(map(position, block.parameters())) for block in dict.fromkeys(block_of.values())
    }
    scales: dict[Tensor, float] = {}
    for weight in backbone.parameters():
        place = ends[block_of[weight]] if weight in block_of else position(weight)
        later_blocks = sum(end > place for end in ends.values())
        scales[weight] = decay_rate ** (later_blocks + 1)
    return scales


def _elements(module: nn.Module, container: type[nn.Module]) -> Iterator[nn.Module]:
    """The elements of the outermost containers of that type."""
    for child in module.children():
        yield from child.children() if isinstance(child, container) else _elements(child, container)


class _LastUse(TorchFunctionMode):
    """Records for each weight the number of the last operation that read it."""

    def __init__(self) -> None:
        super().__init__()
        self.positions: dict[int, int] = {}
        self._operations = count()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = next(self._operations)
        for argument in tree_leaves((args, kwargs)):
            if isinstance(argument, nn.Parameter):
                self.positions[id(argument)] = operation
        return func(*args, **(kwargs or {}))
