"""Low-rank adaptation (Hu et al., 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from pcssl.errors import PcsslError, require_count, require_positive, require_share, suggest
from pcssl.models.backbones import Backbone
from pcssl.registry import MODELS

from .base import Adapter


class _LowRank(nn.Module):
    """As a parametrisation, it adds the product to a weight."""

    def __init__(self, weight: Tensor, rank: int, alpha: float) -> None:
        super().__init__()
        self.down = nn.Linear(weight.shape[1], rank, bias=False)
        self.up, self.scale = nn.Linear(rank, len(weight), bias=False), alpha / rank
        nn.init.zeros_(self.up.weight)

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.scale * self.up.weight @ self.down.weight


class _LowRankLinear(_LowRank):
    def __init__(self, base: nn.Linear, rank: int, alpha: float, dropout: float) -> None:
        super().__init__(base.weight, rank, alpha)
        self.base, self.dropout = base, nn.Dropout(dropout)

    def forward(self, features: Tensor) -> Tensor:
        return self.base(features) + self.up(self.scale * self.down(self.dropout(features)))


@MODELS.register_module()
@dataclass
class LoRA(Adapter):
    """Adds a product of two thin matrices to linear layers of any Transformer. It starts at zero.

    Args:
        rank: The matrices' inner width.
        alpha: The product is scaled by `alpha / rank`.
        dropout: Dropout rate on its input. There is none in `nn.MultiheadAttention`.
        layers: A linear layer is adapted if its dotted path holds one of these names, such as
            `qkv`, `proj` or `mlp`.
    """

    rank: int = 8
    alpha: float = 16.0
    dropout: float = 0.1
    layers: Sequence[str] = ("qkv",)

    def __post_init__(self) -> None:
        require_count("rank", self.rank)
        require_positive(alpha=self.alpha)
        require_share(dropout=self.dropout)

    def attach(self, backbone: Backbone) -> None:
        frozen: dict[str, nn.Module] = {}
        for path, layer in backbone.named_modules():
            if isinstance(layer, nn.MultiheadAttention):
                frozen[f"{path}.qkv"] = layer
            elif type(layer) is nn.Linear and not layer.weight.requires_grad:
                frozen[path] = layer
        names = {name for path in frozen for name in path.split(".") if not name.isdigit()}
        if missing := [name for name in self.layers or [""] if name not in names]:
            raise PcsslError(
                f"model.adapter.layers names {missing[0]!r}, and {type(backbone).__name__} has no "
                f"such linear layer. {suggest(missing[0], names)}"
            )
        for path, layer in frozen.items():
            if not set(path.split(".")) & set(self.layers):
                continue
            if isinstance(layer, nn.Linear):
                wrapped = _LowRankLinear(layer, self.rank, self.alpha, self.dropout)
                backbone.set_submodule(path, wrapped)
            else:
                update = _LowRank(layer.get_parameter("in_proj_weight"), self.rank, self.alpha)
                register_parametrization(layer, "in_proj_weight", update)
