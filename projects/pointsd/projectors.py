"""The heads of the two stages."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.models.attention import require_divisible_by_heads
from pcssl.models.heads import Head
from pcssl.registry import MODELS


@MODELS.register_module()
class TokenProjector(Head):
    """Projects a cloud's feature to `[B, num_tokens, out_width]` tokens that replace a prompt.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        out_width: Width of a token. The task takes it from the UNet.
        num_tokens: Number of tokens.
        loss: Config of `self.loss`. By default `MSELoss`.
    """

    capturable = True

    def __init__(
        self,
        in_width: int,
        out_width: int,
        num_tokens: int = 4,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss)
        self.num_tokens = num_tokens
        self.proj = nn.Linear(in_width, num_tokens * out_width)
        self.norm = nn.LayerNorm(out_width)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.proj(features).unflatten(1, (self.num_tokens, -1)))


@MODELS.register_module()
class AlignmentProjector(Head):
    """The paper's stage II head: a learned query attends to a cloud's feature.

    It maps `[B, in_width]` to `[B, out_width]`.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        out_width: Width of the teacher's target. The task sets it.
        width: Width of the attention layers.
        depth: Number of attention layers.
        num_heads: Number of attention heads.
        loss: Config of `self.loss`. By default `MSELoss`.
    """

    capturable = True

    def __init__(
        self,
        in_width: int,
        out_width: int,
        width: int = 768,
        depth: int = 3,
        num_heads: int = 12,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss)
        require_divisible_by_heads(width, num_heads, owner="head")
        self.query = nn.Parameter(torch.randn(1, 1, width) / width**0.5)
        self.proj_in = nn.Linear(in_width, width)
        self.layers = nn.ModuleList(_QueryLayer(width, num_heads) for _ in range(depth))
        self.proj_out = nn.Linear(width, out_width)
        self.norm_out = nn.LayerNorm(out_width)

    def forward(self, features: Tensor) -> Tensor:
        source = self.proj_in(features)[:, None]
        query = self.query.expand(len(features), -1, -1)
        for layer in self.layers:
            query = layer(query, source)
        return self.norm_out(self.proj_out(query[:, 0]))


class _QueryLayer(nn.Module):
    """The query attends to the source and to itself, then passes an MLP."""

    def __init__(self, width: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.source_norm, self.query_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.to_q = nn.Linear(width, width, bias=False)
        self.to_kv = nn.Linear(width, 2 * width, bias=False)
        self.to_out = nn.Linear(width, width, bias=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width, bias=False),
            nn.GELU(),
            nn.Linear(4 * width, width, bias=False),
        )

    def forward(self, query: Tensor, source: Tensor) -> Tensor:
        normed = self.query_norm(query)
        context = torch.cat([self.source_norm(source), normed], dim=1)
        keys, values = self.to_kv(context).chunk(2, dim=2)
        q, k, v = (
            tensor.unflatten(2, (self.num_heads, -1)).transpose(1, 2)
            for tensor in (self.to_q(normed), keys, values)
        )
        attended = nn.functional.scaled_dot_product_attention(q, k, v)
        query = query + self.to_out(attended.transpose(1, 2).flatten(2))
        return query + self.mlp(query)
