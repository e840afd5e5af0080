"""A head for each voxel or point."""

from collections.abc import Sequence
from typing import Any

from pcssl.models.backbones import Backbone
from pcssl.registry import MODELS

from .classifier import ClassifierHead


@MODELS.register_module()
class PointHead(ClassifierHead):
    """`ClassifierHead` on the rows of the finest level. By default it is one linear layer."""

    needs = ("point_map",)
    compiled_methods = ()  # every batch has another number of rows

    def __init__(
        self, hidden_widths: Sequence[int] = (), dropout: float = 0.0, **inherited: Any
    ) -> None:
        super().__init__(hidden_widths=hidden_widths, dropout=dropout, **inherited)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.level_widths[0]}
