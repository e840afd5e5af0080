"""The encoder of Point-BERT's and ACT's discrete VAE, and its network over patches."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError, require_positive
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel

from .base import PatchBackbone
from .mini_pointnet import MiniPointNet

_NEIGHBORS = _GROUPS = 4
GRAPH_WIDTHS = (128, 256, 512, 512, 1024)


class GraphLayer(nn.Module):
    """A linear layer, whose output `finish` passes through group norm and a leaky ReLU."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        if out_width % _GROUPS:
            raise PcsslError(
                f"A graph layer's width must be a multiple of {_GROUPS}, not {out_width}."
            )
        self.linear = nn.Linear(in_width, out_width, bias=False)
        self.norm = nn.GroupNorm(_GROUPS, out_width)

    def finish(self, values: Tensor) -> Tensor:
        return functional.leaky_relu(self.norm(values.movedim(-1, 1)).movedim(1, -1), 0.2)

    def on_edges(self, features: Tensor, neighbors: Tensor) -> Tensor:
        """Its maximum over (neighbour - point ‖ point), for `[B, N, k]` neighbours."""
        # As in `EdgeConv`: a product for each point, and not for each edge.
        edge_weight, point_weight = self.linear.weight.chunk(2, dim=1)
        neighbor_terms = gather(functional.linear(features, edge_weight), neighbors)
        center_terms = functional.linear(features, point_weight - edge_weight)[:, :, None]
        return self.finish(neighbor_terms + center_terms).amax(dim=2)


class GraphNet(nn.Module):
    """The dVAE's DGCNN: EdgeConv layers on each patch's four nearest, and a layer on all outputs.

    Args:
        widths: Widths of a linear layer and then of the EdgeConv layers.
    """

    def __init__(self, in_width: int, widths: Sequence[int], out_width: int) -> None:
        super().__init__()
        self.first = nn.Linear(in_width, widths[0])
        self.edges = nn.ModuleList(
            GraphLayer(2 * before, after) for before, after in pairwise(widths)
        )
        self.last = GraphLayer(sum(widths[1:]), out_width)

    def forward(self, tokens: Tensor, centers: Tensor) -> Tensor:
        """`[B, G, in_width]` tokens and their `[B, G, 3]` centres to `[B, G, out_width]`."""
        neighbors, hidden = ops.knn_indices(centers, centers, _NEIGHBORS), [self.first(tokens)]
        for layer in self.edges:
            assert isinstance(layer, GraphLayer)
            hidden.append(layer.on_edges(hidden[-1], neighbors))
        return self.last.finish(self.last.linear(torch.cat(hidden[1:], dim=2)))


@MODELS.register_module()
class PatchGraphNet(PatchBackbone):
    """The dVAE's encoder, or tokenizer. Its one level holds each patch's logits over the words.

    Args:
        words: Size of the vocabulary.
        width: Width of the patch embedding.
        embed_widths: The three hidden widths of the mini-PointNet that embeds a patch.
        graph_widths: Widths of a linear layer and then of the EdgeConv layers over neighbouring
            patches.
        num_patches: Number of patches, centred on farthest points.
        patch_size: Number of points in a patch.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
    """

    capabilities = frozenset({"pooled", "levels", "words"})
    free_settings = ("num_patches",)
    pools_levels = True

    def __init__(
        self,
        words: int = 8192,
        width: int = 256,
        embed_widths: Sequence[int] = (128, 256, 512),
        graph_widths: Sequence[int] = GRAPH_WIDTHS,
        num_patches: int = 64,
        patch_size: int = 32,
        channels: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(channels)
        require_positive(words=words, num_patches=num_patches, patch_size=patch_size)
        self.num_patches, self.patch_size = num_patches, patch_size
        self.level_widths, self.pooled_width = (words,), words
        self.patch_net = MiniPointNet(self.in_width, embed_widths, width)
        self.graph = GraphNet(width, graph_widths, words)

    def embed(self, neighbors: Tensor, wanted: Tensor | None = None) -> Tensor:
        return self.patch_net(neighbors, wanted)

    def encode(self, tokens: Tensor, centers: Tensor) -> BackboneOutput:
        logits = self.graph(tokens, centers).float()
        return BackboneOutput(logits.amax(dim=1), [FeatureLevel.from_dense(centers, logits)])
