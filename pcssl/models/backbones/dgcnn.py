"""DGCNN (Wang et al., 2019)."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import require_choice, require_positive
from pcssl.models.initialization import init_linear_layers
from pcssl.models.layers import MLP, Dense, track_statistics
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone
from .pointnet import MatrixHead, turn_xyz


class EdgeConv(nn.Module):
    """An MLP on (neighbour - point ‖ point), then the maximum over each point's neighbours."""

    def __init__(
        self, in_width: int, widths: Sequence[int], activation: str = "leaky_relu"
    ) -> None:
        super().__init__()
        self.mlp = MLP((2 * in_width, *widths), activation, bias=False)

    def forward(self, features: Tensor, neighbors: Tensor) -> Tensor:
        """`[B, N, C]` and `[B, N, k]` indices to `[B, N, width]`."""
        # W₁(xⱼ - xᵢ) + W₂xᵢ = W₁xⱼ + (W₂ - W₁)xᵢ: a product for each point, not for each edge.
        of_edge, of_point = self.mlp.first.weight.chunk(2, dim=1)
        there = functional.linear(features, of_edge)
        here = functional.linear(features, of_point - of_edge)
        layer, *others = cast(Sequence[Dense], self.mlp.layers)
        if others or type(layer.norm) is not nn.BatchNorm1d or torch.compiler.is_exporting():
            return self.mlp.finish(gather(there, neighbors) + here[:, :, None]).max(dim=2).values
        with autocast(features.device, torch.float32):
            largest = _largest_normalised(there.float(), here.float(), neighbors, layer.norm)
        return layer.activation(largest).view(there.shape)


def _largest_normalised(
    there: Tensor, here: Tensor, neighbors: Tensor, norm: nn.BatchNorm1d
) -> Tensor:
    """`[B × N, width]`: the maximum over j of norm(thereⱼ + hereᵢ), without holding the edges.

    In each channel, normalising is monotonic, and the edges' moments follow from the points'.
    """
    clouds, size, k = neighbors.shape
    firsts = torch.arange(clouds, device=neighbors.device)[:, None, None] * size
    rows, there, here = (neighbors + firsts).flatten(0, 1), there.flatten(0, 1), here.flatten(0, 1)
    mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
    if norm.training:
        shares = there.new_zeros(len(there)).index_add_(
            0, rows.flatten(), there.new_ones(rows.numel())
        )
        shares /= rows.numel()  # of the edges that end in each point
        mean_there, mean_here = shares @ there, here.mean(dim=0)
        far, near = there - mean_there, here - mean_here
        around = functional.embedding_bag(rows, far, mode="sum")
        mean = mean_there + mean_here
        variance = shares @ far.square() + (near * near.add(around, alpha=2 / k)).mean(dim=0)
        variance = variance.clamp(min=0)
        track_statistics(norm, mean, variance, rows.numel())
    scale = norm.weight * (variance + norm.eps).rsqrt()
    largest = functional.embedding_bag(rows, there * scale, mode="max")
    return largest.addcmul(here, scale) + (norm.bias - mean * scale)


@MODELS.register_module()
class DGCNN(Backbone):
    """EdgeConvs on graphs that are built anew in each layer's features.

    Its one level holds the outputs of all of them.

    Args:
        widths: For each EdgeConv, the widths of its MLP.
        mean_pool: Pool by the mean as well as by the maximum.
        transform_net: Learn a transform of the input, as the part-segmentation form does.
        activation: `leaky_relu`, or `relu` as in the TensorFlow form.
        init: As in `PointNet`.
    """

    capabilities = frozenset({"pooled", "levels", "point_map"})
    free_settings = ("k", "init")

    def __init__(
        self,
        k: int = 20,
        widths: Sequence[Sequence[int]] = ((64,), (64,), (128,), (256,)),
        embed_width: int = 1024,
        mean_pool: bool = True,
        transform_net: bool = False,
        channels: Mapping[str, int] | None = None,
        activation: str = "leaky_relu",
        init: str | None = None,
    ) -> None:
        super().__init__(channels)
        require_positive(k=k)
        # EdgeConv takes the maximum first, which is right only for a monotonic activation.
        require_choice("model.backbone.activation", activation, ("leaky_relu", "relu"))
        self.k, self.mean_pool, self.least_points = k, mean_pool, k
        outputs = [each[-1] for each in widths]
        self.level_widths = (sum(outputs),)
        self.pooled_width = embed_width * (2 if mean_pool else 1)
        self.convs = nn.ModuleList(
            EdgeConv(in_width, mlp_widths, activation)
            for in_width, mlp_widths in zip((self.in_width, *outputs), widths, strict=False)
        )
        self.embed = Dense(sum(outputs), embed_width, activation, bias=False)
        init_linear_layers(self, init)  # before the T-Net, which must start as the identity
        self.transform_conv = self.transform = None
        if transform_net:
            self.transform_conv = EdgeConv(self.in_width, (64, 128))
            self.transform = MatrixHead(128, 3, 1024, "leaky_relu", bias=False)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        values = self.dense_inputs(batch)
        if self.transform is not None and self.transform_conv is not None:
            matrices = self.transform(self.transform_conv(values, self._graph_in_space(values)))
            values = turn_xyz(values, matrices)
        hidden = [self.convs[0](values, self._graph_in_space(values))]
        for conv in self.convs[1:]:
            hidden.append(conv(hidden[-1], ops.feature_neighbors(hidden[-1], self.k)))
        local = torch.cat(hidden, dim=2)
        embedded = self.embed(local)
        pooled = embedded.max(dim=1).values
        return BackboneOutput(
            torch.cat([pooled, embedded.mean(dim=1)], dim=1) if self.mean_pool else pooled,
            [FeatureLevel.from_dense(batch.dense(), local)],
            torch.arange(batch.coords.shape[0], device=values.device),
        )

    def _graph_in_space(self, values: Tensor) -> Tensor:
        return ops.knn_indices(values[..., :3], values[..., :3], self.k)
