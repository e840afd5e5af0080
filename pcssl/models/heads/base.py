"""The contract for heads."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import nn

from pcssl.models.backbones import Backbone
from pcssl.registry import MODELS


class Head(nn.Module):
    """Base class of heads. `needs` lists the capabilities that it requires of a backbone.

    Args:
        loss: Config of `self.loss`. By default `MSELoss`.
    """

    needs: ClassVar[tuple[str, ...]] = ("pooled",)
    compiled_methods: ClassVar[tuple[str, ...]] = ("forward",)

    def __init__(self, loss: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.loss = MODELS.build(loss or {"type": "MSELoss"})

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        """The constructor arguments that `Task.build_head` takes from the backbone."""
        return {"in_width": backbone.pooled_width}
