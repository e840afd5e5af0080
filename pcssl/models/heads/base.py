"""The contract for heads."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import nn

from pcssl.models.backbones import Backbone
from pcssl.registry import MODELS


class Head(nn.Module):
    """Declares what it `needs` of a backbone, and holds its `loss` (by default `MSELoss`)."""

    needs: ClassVar[tuple[str, ...]] = ("pooled",)
    compiled_methods: ClassVar[tuple[str, ...]] = ("forward",)

    def __init__(self, loss: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.loss = MODELS.build(loss or {"type": "MSELoss"})

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        """The settings that follow from the backbone."""
        return {"in_width": backbone.pooled_width}
