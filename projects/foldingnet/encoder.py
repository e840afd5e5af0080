"""FoldingNet's own encoder."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import PcsslError, require_positive
from pcssl.models.backbones import Backbone
from pcssl.models.heads.decoders import plain_mlp
from pcssl.models.initialization import init_linear_layers
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch


def local_covariances(points: Tensor, neighbors: Tensor) -> Tensor:
    """`[B, N, 9]` covariance matrices of the neighbours at `[B, N, k]` indices."""
    near = gather(points, neighbors)
    near = near - near.mean(dim=2, keepdim=True)
    return (near[..., :, None] * near[..., None, :]).mean(dim=2).flatten(2)


@MODELS.register_module()
class FoldingEncoder(Backbone):
    """FoldingNet's graph encoder.

    An MLP reads each point with its local covariance. Two graph layers, the modules `near` and
    `far`, max-pool over its neighbours, and global max pooling follows.

    Args:
        k: Number of neighbours.
        widths: Widths of the point MLP and of the two graph layers.
        code_width: Width of the codeword, which is the pooled vector.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
        graph_depth: Number of linear layers in a graph layer. The authors' code has one.
        init: Initialisation of the linear layers: `xavier_uniform`, `xavier_normal`,
            `kaiming_normal` or `lecun_uniform`, with zero biases. None keeps PyTorch's.
    """

    capabilities = frozenset({"pooled", "levels", "point_map"})
    free_settings = ("k", "init")

    def __init__(
        self,
        k: int = 16,
        widths: Sequence[int] = (64, 128, 1024),
        code_width: int = 512,
        channels: Mapping[str, int] | None = None,
        graph_depth: int = 2,
        init: str | None = None,
    ) -> None:
        super().__init__(channels)
        require_positive(k=k, graph_depth=graph_depth)
        if len(widths) != 3:
            raise PcsslError(f"FoldingEncoder needs three widths, not {list(widths)}.")
        first, second, third = widths
        self.k = self.least_points = k
        self.level_widths, self.pooled_width = (second,), code_width
        self.points = nn.Sequential(plain_mlp((self.in_width + 9, first, first, first)), nn.ReLU())
        self.near = nn.Sequential(plain_mlp((*[first] * graph_depth, second)), nn.ReLU())
        self.far = plain_mlp((*[second] * graph_depth, third))
        self.code = plain_mlp((third, code_width, code_width))
        init_linear_layers(self, init)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        points = batch.dense()
        neighbors = ops.knn_indices(points, points, self.k)
        inputs = torch.cat([self.dense_inputs(batch), local_covariances(points, neighbors)], dim=2)
        local = self.near(gather(self.points(inputs), neighbors).amax(dim=2))
        pooled = self.code(self.far(gather(local, neighbors).amax(dim=2)).amax(dim=1))
        rows = torch.arange(batch.coords.shape[0], device=points.device)
        return BackboneOutput(pooled, [FeatureLevel.from_dense(points, local)], rows)
