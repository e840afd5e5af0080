"""Transformer blocks for sequences of patches."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import PcsslError
from pcssl.runtime.devices import current_dtype

_MAX_UNFUSED_TOKENS = 256


def require_divisible_by_heads(
    width: int, num_heads: int, owner: str = "backbone", key: str = "num_heads"
) -> None:
    """Refuse an `owner`'s width that the heads, set at config `key`, cannot split evenly."""
    if width % num_heads:
        raise PcsslError(
            f"The {owner}'s width ({width}) must be a multiple of {key} ({num_heads})."
        )


def unfused_attention_is_faster(tokens: Tensor) -> bool:
    """For few tokens on the CPU in bfloat16, torch's fused attention takes four times as long."""
    reduced = tokens.is_cpu and current_dtype(tokens.device) == torch.bfloat16
    return reduced and tokens.shape[1] <= _MAX_UNFUSED_TOKENS


class _SelfAttention(nn.Module):
    """Self-attention, fused or not as each call requires."""

    def __init__(self, width: int, num_heads: int, bias: bool, dropout: float) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(width, 3 * width, bias), nn.Linear(width, width)
        self.num_heads, self.dropout = num_heads, dropout

    def forward(self, tokens: Tensor, attn_mask: Tensor | None = None) -> Tensor:
        heads = self.qkv(tokens).unflatten(2, (3, self.num_heads, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4).unbind()
        rate = self.dropout if self.training else 0.0
        if unfused_attention_is_faster(tokens):
            logits = q * q.shape[-1] ** -0.5 @ k.mT
            weights = (logits if attn_mask is None else logits + attn_mask).softmax(dim=-1)
            attended = functional.dropout(weights, rate) @ v
        else:
            attended = functional.scaled_dot_product_attention(q, k, v, attn_mask, rate)
        return self.proj(attended.transpose(1, 2).flatten(2))


class DropPath(nn.Module):
    """Stochastic depth: in training, each sample loses the whole branch at this rate."""

    def __init__(self, drop_prob: float) -> None:
        super().__init__()
        self.drop_prob = drop_prob

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.drop_prob):
            return values
        kept = 1 - self.drop_prob
        mask = values.new_empty((values.shape[0], *[1] * (values.ndim - 1))).bernoulli_(kept)
        return values * (mask.div_(kept) if kept else mask)


class _Block(nn.Module):
    """timm's ViT block, with its names. Importing timm would take longer than importing torch."""

    def __init__(
        self,
        width: int,
        num_heads: int,
        mlp_ratio: float,
        drop_path: float,
        qkv_bias: bool,
        dropout: float,
        attention_dropout: float,
    ) -> None:
        super().__init__()
        hidden = int(width * mlp_ratio)
        self.norm1, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.attn = _SelfAttention(width, num_heads, qkv_bias, attention_dropout)
        self.drop_path1, self.norm2 = DropPath(drop_path), nn.LayerNorm(width)
        layers = {
            "fc1": nn.Linear(width, hidden),
            "act": nn.GELU(),
            "drop1": nn.Dropout(dropout),
            "fc2": nn.Linear(hidden, width),
            "drop2": nn.Dropout(dropout),
        }
        self.mlp, self.drop_path2 = nn.Sequential(OrderedDict(layers)), DropPath(drop_path)

    def forward(self, tokens: Tensor, attn_mask: Tensor | None = None) -> Tensor:
        attended = self.dropout(self.attn(self.norm1(tokens), attn_mask=attn_mask))
        tokens = tokens + self.drop_path1(attended)
        return tokens + self.drop_path2(self.mlp(self.norm2(tokens)))


def transformer_blocks(
    width: int,
    depth: int,
    num_heads: int,
    mlp_ratio: float,
    drop_path: float,
    first_drop_path: float = 0.0,
    qkv_bias: bool = False,
    dropout: float = 0.0,
    attention_dropout: float = 0.0,
) -> nn.ModuleList:
    """Pre-norm blocks, whose stochastic depth rate rises linearly to `drop_path`.

    Their `attn_mask` is additive: 0 to attend, and -inf not to.
    """
    rates = torch.linspace(first_drop_path, drop_path, depth, device="cpu").tolist()
    return nn.ModuleList(
        _Block(width, num_heads, mlp_ratio, rate, qkv_bias, dropout, attention_dropout)
        for rate in rates
    )
