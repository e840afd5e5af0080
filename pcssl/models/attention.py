"""Transformer blocks for sequences of patches."""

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
    """Self-attention on the weights of timm's layer, fused or not as each call requires."""

    def __init__(self, layer: nn.Module, num_heads: int) -> None:
        super().__init__()
        self.qkv, self.proj = layer.get_submodule("qkv"), layer.get_submodule("proj")
        self.num_heads = num_heads

    def forward(self, tokens: Tensor, attn_mask: Tensor | None = None, **unused: bool) -> Tensor:
        heads = self.qkv(tokens).unflatten(2, (3, self.num_heads, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4).unbind()
        if unfused_attention_is_faster(tokens):
            logits = q * q.shape[-1] ** -0.5 @ k.mT
            attended = (logits if attn_mask is None else logits + attn_mask).softmax(dim=-1) @ v
        else:
            attended = functional.scaled_dot_product_attention(q, k, v, attn_mask)
        return self.proj(attended.transpose(1, 2).flatten(2))


def transformer_blocks(
    width: int,
    depth: int,
    num_heads: int,
    mlp_ratio: float,
    drop_path: float,
    first_drop_path: float = 0.0,
) -> nn.ModuleList:
    """Pre-norm blocks, whose stochastic depth rate rises linearly to `drop_path`.

    Their `attn_mask` is additive: 0 to attend, and -inf not to.
    """
    from timm.models.vision_transformer import Block

    blocks = nn.ModuleList()
    for rate in torch.linspace(first_drop_path, drop_path, depth, device="cpu").tolist():
        block = Block(width, num_heads, mlp_ratio, drop_path=rate, norm_layer=nn.LayerNorm)
        block.attn = _SelfAttention(block.attn, num_heads)
        blocks.append(block)
    return blocks
