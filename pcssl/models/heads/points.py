"""A head for each voxel or point."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from pcssl.errors import require_positive
from pcssl.models.backbones import Backbone
from pcssl.registry import MODELS

from .classifier import ClassifierHead


@MODELS.register_module()
class PointHead(ClassifierHead):
    """A `ClassifierHead` for each point or voxel of the finest level. By default it is linear.

    Args:
        hidden_widths: Widths of the hidden layers.
        dropout: Dropout rate after the hidden layers.
        init_std: Draw the last layer's weights from a normal of this standard deviation, and zero
            its bias.
    """

    needs = ("point_map",)
    compiled_methods = ()  # every batch has another number of rows

    def __init__(
        self,
        hidden_widths: Sequence[int] = (),
        dropout: float = 0.0,
        init_std: float | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(hidden_widths=hidden_widths, dropout=dropout, **inherited)
        if init_std is not None:
            require_positive(init_std=init_std)
            nn.init.normal_(self.out.weight, std=init_std)
            nn.init.zeros_(self.out.bias)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.level_widths[0]}
