"""From the features of both clouds to each point's transformation."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import require_positive
from pcssl.models.backbones import Backbone
from pcssl.models.backbones.dgcnn import EdgeConv
from pcssl.models.heads import Head
from pcssl.models.layers import Dense
from pcssl.registry import MODELS


class _EdgeConvs(nn.Module):
    def __init__(self, widths: Sequence[int], k: int) -> None:
        super().__init__()
        self.k = k
        self.convs = nn.ModuleList(EdgeConv(before, [after]) for before, after in pairwise(widths))

    def forward(self, features: Tensor) -> Tensor:
        for conv in self.convs:
            features = conv(features, ops.feature_neighbors(features, self.k))
        return features


@MODELS.register_module()
class TransformationDecoder(Head):
    """Regresses each point's transformation from its features before and after it.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        out_width: Number of parameters of a transformation. The task sets it.
        tail_widths: Widths of a dense layer and then of EdgeConv layers, which process each of the
            two clouds separately.
        widths: Widths of the EdgeConv layers on the concatenated features.
        k: Number of neighbours in the EdgeConv graphs.
        loss: Config of `self.loss`. By default `MSELoss`.
    """

    needs = ("levels",)

    def __init__(
        self,
        in_width: int,
        out_width: int,
        tail_widths: Sequence[int] = (512, 256, 128),
        widths: Sequence[int] = (128, 64),
        k: int = 20,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss)
        require_positive(k=k, tail_widths=min(tail_widths, default=0))
        narrow = Dense(in_width, tail_widths[0], "leaky_relu", bias=False)
        self.tail = nn.Sequential(narrow, _EdgeConvs(tail_widths, k))
        joint = (2 * tail_widths[-1], *widths)
        self.joint = nn.Sequential(_EdgeConvs(joint, k), nn.Linear(joint[-1], out_width))

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.local_width}

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        """Two `[B, M, in_width]` features to `[B, M, out_width]` parameters."""
        return self.joint(torch.cat([self.tail(before), self.tail(after)], dim=2))
