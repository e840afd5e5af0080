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
from pcssl.ops.points.edges import neighbor_sum_and_max
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone
from .pointnet import MatrixHead, transform_xyz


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
        edge_weight, point_weight = self.mlp.first.weight.chunk(2, dim=1)
        neighbor_terms = functional.linear(features, edge_weight)
        center_terms = functional.linear(features, point_weight - edge_weight)
        layer, *later_layers = cast(Sequence[Dense], self.mlp.layers)
        if later_layers or type(layer.norm) is not nn.BatchNorm1d or torch.compiler.is_exporting():
            edges = gather(neighbor_terms, neighbors) + center_terms[:, :, None]
            return self.mlp.finish(edges).max(dim=2).values
        with autocast(features.device, torch.float32):
            terms = neighbor_terms.float(), center_terms.float()
            maxima = _max_of_normalized_edges(*terms, neighbors, layer.norm)
        return layer.activation(maxima).view(neighbor_terms.shape)


def _max_of_normalized_edges(
    neighbor_terms: Tensor, center_terms: Tensor, neighbors: Tensor, norm: nn.BatchNorm1d
) -> Tensor:
    """`[B × N, width]`: max over j of norm(neighbor_terms[j] + center_terms[i]).

    No tensor of edges is made: batch normalisation is affine in each channel, and the edges' mean
    and variance follow from the points'.
    """
    clouds, size, k = neighbors.shape
    offsets = torch.arange(clouds, device=neighbors.device)[:, None, None] * size
    rows = (neighbors + offsets).flatten(0, 1)
    neighbor_terms, center_terms = neighbor_terms.flatten(0, 1), center_terms.flatten(0, 1)
    # Where the norm's weight is negative, the smallest term gives the largest output.
    signs = torch.ones_like(norm.weight).copysign(norm.weight.detach())
    mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
    if norm.training:
        edge_fractions = neighbor_terms.new_zeros(len(neighbor_terms))
        edge_fractions.index_add_(0, rows.flatten(), neighbor_terms.new_ones(rows.numel()))
        edge_fractions /= rows.numel()  # how often each point is a neighbour
        # Subtracting the means first keeps the variance exact.
        neighbor_mean, center_mean = edge_fractions @ neighbor_terms, center_terms.mean(dim=0)
        signed, center_dev = (neighbor_terms - neighbor_mean) * signs, center_terms - center_mean
        sums, maxima = neighbor_sum_and_max(signed, rows)
        cross_terms = center_dev * center_dev.addcmul(sums, signs, value=2 / k)
        variance = (edge_fractions @ signed.square() + cross_terms.mean(dim=0)).clamp(min=0)
        track_statistics(norm, neighbor_mean + center_mean, variance, rows.numel())
    else:
        center_dev = center_terms - mean
        maxima = neighbor_sum_and_max(neighbor_terms * signs, rows)[1]
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return norm.bias.addcmul(center_dev.addcmul(maxima, signs), scale)


@MODELS.register_module()
class DGCNN(Backbone):
    """DGCNN: EdgeConv layers, each on a kNN graph of the previous layer's features.

    Its one level concatenates the outputs of all EdgeConv layers at every point.

    Args:
        k: Number of neighbours in each graph.
        widths: The MLP widths of each EdgeConv layer.
        embed_width: Width of the per-point layer that is pooled.
        mean_pool: Concatenate mean pooling to max pooling, which doubles the pooled width.
        transform_net: Learn a 3 × 3 transform of the input (a T-Net), as the part-segmentation
            network does.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
        activation: `leaky_relu`, or `relu` as in the authors' TensorFlow code.
        init: Initialisation of the linear layers: `xavier_uniform`, `xavier_normal`,
            `kaiming_normal` or `lecun_uniform`, with zero biases. None keeps PyTorch's.
    """

    capabilities = frozenset({"pooled", "levels", "point_map"})
    free_settings = ("k", "init")
    capturable = True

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
        outputs = [conv_widths[-1] for conv_widths in widths]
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
            matrices = self.transform(self.transform_conv(values, self._xyz_neighbors(values)))
            values = transform_xyz(values, matrices)
        hidden = [self.convs[0](values, self._xyz_neighbors(values))]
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

    def _xyz_neighbors(self, values: Tensor) -> Tensor:
        return ops.knn_indices(values[..., :3], values[..., :3], self.k)
