"""Whether a place lies on the surface."""

from typing import Any

from torch import Tensor, nn

from pcssl.errors import PcsslError
from pcssl.models.attention import plain_is_faster
from pcssl.models.backbones import Backbone
from pcssl.models.heads import Head
from pcssl.models.initialization import init_normal
from pcssl.registry import MODELS


@MODELS.register_module()
class OccupancyDecoder(Head):
    """One block in which each place attends to the visible tokens, and to no other place.

    Args:
        init_std: Draw the linear layers' weights at this deviation, not by their width.
    """

    needs = ("patches", "levels")

    def __init__(
        self,
        in_width: int,
        num_heads: int = 6,
        mlp_ratio: float = 4.0,
        init_std: float | None = None,
    ) -> None:
        super().__init__()
        if in_width % num_heads:
            raise PcsslError(
                f"The backbone's width ({in_width}) must be a multiple of model.head.num_heads "
                f"({num_heads})."
            )
        hidden = int(mlp_ratio * in_width)
        self.attention = nn.MultiheadAttention(in_width, num_heads, batch_first=True)
        self.mlp = nn.Sequential(
            nn.LayerNorm(in_width),
            nn.Linear(in_width, hidden),
            nn.GELU(),
            nn.Linear(hidden, in_width),
        )
        self.out = nn.Sequential(
            nn.LayerNorm(in_width), nn.Linear(in_width, 64), nn.GELU(), nn.Linear(64, 2)
        )
        init_normal(self, init_std)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.level_widths[-1]}

    def forward(self, queries: Tensor, tokens: Tensor, places: Tensor) -> Tensor:
        """`[B, Q, 2]` logits of off and on, from the position codes of `queries` and `tokens`."""
        found = self.attention(
            queries, tokens + places, tokens, need_weights=plain_is_faster(tokens)
        )[0]
        return self.out(found + self.mlp(found)).float()
