"""A head for the features at any points."""

from collections.abc import Sequence
from typing import Any

from pcssl.models.backbones import Backbone
from pcssl.registry import MODELS

from .classifier import ClassifierHead


@MODELS.register_module()
class LocalHead(ClassifierHead):
    """A `ClassifierHead` for each point of the `[B, M, width]` from `Backbone.features_at`.

    Args:
        hidden_widths: Widths of the hidden layers.
        dropout: Dropout rate after the hidden layers: one value, or one for each.
    """

    needs = ("levels",)

    def __init__(
        self,
        hidden_widths: Sequence[int] = (256, 128),
        dropout: float | Sequence[float] = 0.0,
        **inherited: Any,
    ) -> None:
        super().__init__(hidden_widths=hidden_widths, dropout=dropout, **inherited)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.local_width}
