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
    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        if out_width % _GROUPS:
            raise PcsslError(f"The dVAE's widths must be multiples of {_GROUPS}, not {out_width}.")
        self.linear = nn.Linear(in_width, out_width, bias=False)
        self.norm = nn.GroupNorm(_GROUPS, out_width)

    def finish(self, values: Tensor) -> Tensor:
        return functional.leaky_relu(self.norm(values.movedim(-1, 1)).movedim(1, -1), 0.2)


class GraphNet(nn.Module):
    """EdgeConvs on each centre's four nearest, and one layer on all their outputs.

    Args:
        widths: Of a linear layer, and then of the EdgeConvs.
    """

    def __init__(self, in_width: int, widths: Sequence[int], out_width: int) -> None:
        super().__init__()
        self.first = nn.Linear(in_width, widths[0])
        self.edges = nn.ModuleList(_Layer(2 * before, after) for before, after in pairwise(widths))
        self.last = _Layer(sum(widths[1:]), out_width)

    def forward(self, tokens: Tensor, centers: Tensor) -> Tensor:
        neighbors, hidden = ops.knn_indices(centers, centers, _NEIGHBORS), [self.first(tokens)]
        for layer in self.edges:
            assert isinstance(layer, _Layer)
            # As in `EdgeConv`: a product for each patch, and not for each edge.
            of_edge, of_patch = layer.linear.weight.chunk(2, dim=1)
            there = gather(functional.linear(hidden[-1], of_edge), neighbors)
            here = functional.linear(hidden[-1], of_patch - of_edge)[:, :, None]
            hidden.append(layer.finish(there + here).amax(dim=2))
        return self.last.finish(self.last.linear(torch.cat(hidden[1:], dim=2)))
