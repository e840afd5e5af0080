"""MaskPoint's decoder."""

from typing import Any

from torch import Tensor, nn

from pcssl.models.attention import require_divisible_by_heads, unfused_attention_is_faster
from pcssl.models.backbones import Backbone
from pcssl.models.heads import Head
from pcssl.models.initialization import init_normal
from pcssl.registry import MODELS


@MODELS.register_module()
class OccupancyDecoder(Head):
    """Classifies query points as on or off the surface, by cross-attention to the tokens.

    Queries do not attend to each other.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        num_heads: Number of attention heads.
        mlp_ratio: Hidden width of a block's MLP, as a multiple of the block's width.
        init_std: Draw the linear layers' weights from a normal of this standard deviation. None
            keeps PyTorch's initialisation.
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
        require_divisible_by_heads(in_width, num_heads, key="model.head.num_heads")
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

    def forward(self, queries: Tensor, tokens: Tensor, positions: Tensor) -> Tensor:
        """Predict `[B, Q, 2]` logits of (off, on) the surface.

        Args:
            queries: `[B, Q, width]` positional embeddings of the query points.
            tokens, positions: `[B, V, width]` visible tokens, and their positional embeddings.
        """
        unfused = unfused_attention_is_faster(tokens)  # asking for the weights selects that form
        attended = self.attention(queries, tokens + positions, tokens, need_weights=unfused)[0]
        return self.out(attended + self.mlp(attended)).float()
