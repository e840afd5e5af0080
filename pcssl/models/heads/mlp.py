"""A two-layer projector."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from pcssl.registry import MODELS

from .base import Head


@MODELS.register_module()
class MLPProjector(Head):
    """`[B, in_width]` to `[B, out_width]`, through one batch-normalised hidden layer."""

    def __init__(
        self,
        in_width: int,
        out_width: int,
        hidden_width: int = 512,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss)
        self.hidden = nn.Sequential(
            nn.Linear(in_width, hidden_width), nn.BatchNorm1d(hidden_width), nn.GELU()
        )
        self.out = nn.Linear(hidden_width, out_width)

    def forward(self, features: Tensor) -> Tensor:
        return self.out(self.hidden(features))
