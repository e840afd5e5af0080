"""The dVAE's network over neighbouring patches."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError
from pcssl.ops.points.neighbors import gather

_NEIGHBORS = _GROUPS = 4


class _Layer(nn.Module):
    """A linear layer, whose output `finish` passes through group norm and a leaky ReLU."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        if out_width % _GROUPS:
            raise PcsslError(f"The dVAE's widths must be multiples of {_GROUPS}, not {out_width}.")
        self.linear = nn.Linear(in_width, out_width, bias=False)
        self.norm = nn.GroupNorm(_GROUPS, out_width)

    def finish(self, values: Tensor) -> Tensor:
        return functional.leaky_relu(self.norm(values.movedim(-1, 1)).movedim(1, -1), 0.2)


class GraphNet(nn.Module):
    """The dVAE's DGCNN: EdgeConv layers on each patch's four nearest, and a layer on all outputs.

    Args:
        widths: Widths of a linear layer and then of the EdgeConv layers.
    """

    def __init__(self, in_width: int, widths: Sequence[int], out_width: int) -> None:
        super().__init__()
        self.first = nn.Linear(in_width, widths[0])
        self.edges = nn.ModuleList(_Layer(2 * before, after) for before, after in pairwise(widths))
        self.last = _Layer(sum(widths[1:]), out_width)

    def forward(self, tokens: Tensor, centers: Tensor) -> Tensor:
        """`[B, G, in_width]` tokens and their `[B, G, 3]` centres to `[B, G, out_width]`."""
        neighbors, hidden = ops.knn_indices(centers, centers, _NEIGHBORS), [self.first(tokens)]
        for layer in self.edges:
            assert isinstance(layer, _Layer)
            # As in `EdgeConv`: a product for each patch, and not for each edge.
            edge_weight, patch_weight = layer.linear.weight.chunk(2, dim=1)
            neighbor_terms = gather(functional.linear(hidden[-1], edge_weight), neighbors)
            center_terms = functional.linear(hidden[-1], patch_weight - edge_weight)[:, :, None]
            hidden.append(layer.finish(neighbor_terms + center_terms).amax(dim=2))
        return self.last.finish(self.last.linear(torch.cat(hidden[1:], dim=2)))
