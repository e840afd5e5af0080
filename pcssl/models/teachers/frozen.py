"""Pretrained networks that training neither changes nor stores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Generic, TypeVar

from torch import Tensor, nn

from pcssl.errors import PcsslError, first_line
from pcssl.runtime.cache import fingerprint

M = TypeVar("M", bound=nn.Module)


class Frozen(nn.Module, Generic[M]):
    """A frozen pretrained network, which is kept outside the module tree.

    It moves between devices with its owner. `train()`, optimisers, DDP and checkpoints do not reach
    it, so it must be reloadable from a named source.
    """

    def __init__(self, network: M) -> None:
        super().__init__()
        self._held = (network.eval().requires_grad_(False),)

    @property
    def network(self) -> M:
        return self._held[0]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the network's weights."""
        return fingerprint(*self.network.state_dict().values())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Frozen[M]":
        self.network._apply(fn, recurse)
        return self


@contextmanager
def loading_pretrained(name: str, key: str) -> Iterator[None]:
    """Turn any failure to load the model `name`, set at config `key`, into one message."""
    try:
        yield
    except Exception as error:  # hub clients and loaders share no base class of error
        raise PcsslError(
            f"The pretrained model {name!r} could not be loaded ({first_line(error)}). Check the "
            f"name and the connection, or download it elsewhere and set {key} to its folder."
        ) from error


def require_all_weights(loading_info: dict[str, Any]) -> None:
    """Raise on missing tensors, which Hugging Face's loaders fill at random with only a warning."""
    gaps = [*loading_info["missing_keys"], *loading_info["mismatched_keys"]]
    if gaps:
        raise ValueError(f"its files lack {len(gaps)} tensors, such as {gaps[0]}")
