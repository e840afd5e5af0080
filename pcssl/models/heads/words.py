"""The decoder of Point-BERT's and ACT's discrete VAE. A "word" is one discrete token."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.models.backbones import Backbone
from pcssl.models.backbones.patch_graph import GRAPH_WIDTHS, GraphNet
from pcssl.registry import MODELS

from .base import Head
from .decoders import CoarseToFineDecoder

_GRID = 2


@MODELS.register_module()
class WordDecoder(Head):
    """The dVAE's decoder: a codebook, EdgeConv layers over the patches, and PCN's decoder.

    Args:
        words: Size of the vocabulary. The task takes it from the backbone.
        patch_size: Number of points to predict for a patch. The task takes it from the backbone.
        width: Width of a codebook entry.
        graph_widths: Widths of a linear layer and then of the EdgeConv layers.
        widths: Hidden widths of the MLP that predicts the coarse points.
        fine_widths: Hidden widths of the folding MLP.
    """

    needs = ("words",)

    def __init__(
        self,
        words: int,
        patch_size: int,
        width: int = 256,
        graph_widths: Sequence[int] = GRAPH_WIDTHS,
        widths: Sequence[int] = (1024, 1024),
        fine_widths: Sequence[int] = (512, 512),
    ) -> None:
        super().__init__({"type": "ChamferLoss", "squared": False})
        self.codebook = nn.Parameter(torch.randn(words, width))
        self.graph = GraphNet(width, graph_widths, width)
        coarse = max(1, patch_size // _GRID**2)
        self.folding = CoarseToFineDecoder(width, coarse, _GRID, 0.05, widths, fine_widths, True)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"words": backbone.level_widths[0], "patch_size": backbone.patch_size}

    def features(self, codes: Tensor, centers: Tensor) -> Tensor:
        """`[B, G, width]` entries of the codebook to the features that are folded into points."""
        return self.graph(codes, centers)

    def forward(self, soft_words: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, G, words]` soft one-hot words to coarse and fine points, each `[B × G, n, 3]`."""
        return self.folding(self.features(soft_words @ self.codebook, centers).flatten(0, 1))
