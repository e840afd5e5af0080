"""PointMLP (Ma et al., 2022)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError, require_positive
from pcssl.models.layers import Dense
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone


class _Residual(nn.Module):
    def __init__(self, width: int, expansion: float) -> None:
        super().__init__()
        self.first = Dense(width, int(width * expansion), bias=False)
        self.second = Dense(int(width * expansion), width, activation=None, bias=False)

    def forward(self, values: Tensor) -> Tensor:
        return (self.second(self.first(values)) + values).relu_()


class _Stage(nn.Module):
    """The geometric affine module, then residual blocks before and after the pooling."""

    def __init__(self, in_width: int, width: int, depth: int, expansion: float) -> None:
        super().__init__()
        self.scale, self.shift = (
            nn.Parameter(torch.ones(in_width)),
            nn.Parameter(torch.zeros(in_width)),
        )
        self.transfer = Dense(2 * in_width, width, bias=False)
        self.before, self.after = (
            nn.Sequential(*(_Residual(width, expansion) for _ in range(depth))) for _ in range(2)
        )

    def forward(self, features: Tensor, centers: Tensor, neighbors: Tensor) -> Tensor:
        """For `[B, G]` rows of centres and their `[B, G, k]` neighbours."""
        own = gather(features, centers)
        differences = gather(features, neighbors) - own[:, :, None]
        # The constant keeps the gradient finite where all of a cloud's features are equal.
        deviation = (differences.float().flatten(1).var(dim=1) + 1e-20).sqrt()[:, None, None] + 1e-5
        # W(α d / σ + β ‖ c) = (W₁α)(d / σ) + W₁β + W₂c, with the last two once for each centre.
        local_weight, center_weight = self.transfer.linear.weight.chunk(2, dim=1)
        scaled = differences / deviation[..., None].to(differences.dtype)
        shared = functional.linear(own, center_weight, local_weight @ self.shift)[:, :, None]
        grouped = self.transfer.finish(
            functional.linear(scaled, local_weight * self.scale) + shared
        )
        return self.after(self.before(grouped).max(dim=2).values)


@MODELS.register_module()
class PointMLP(Backbone):
    """Residual MLPs on each centre's neighbours, whose features are normalised about the centre's.

    PointMLP-elite has `widths=(32, 64, 128, 256, 256)`, `depths=(1, 1, 2, 1)` and `expansion=0.25`.

    Args:
        widths: Widths of the stem and of each stage.
        depths: For each stage, the number of residual blocks before its pooling, and again after.
        expansion: Hidden width of a block, as a multiple of the block's width.
        k: Number of neighbours of a centre.
        strides: Each stage keeps one in so many points. By default 2.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
    """

    capabilities = frozenset({"pooled", "levels", "point_map"})
    free_settings = ("k", "strides")
    pools_levels = True
    capturable = True

    def __init__(
        self,
        widths: Sequence[int] = (64, 128, 256, 512, 1024),
        depths: Sequence[int] = (2, 2, 2, 2),
        expansion: float = 1.0,
        k: int = 24,
        strides: Sequence[int] | None = None,
        channels: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(channels)
        self.k, self.strides = k, strides or [2] * len(depths)
        if not len(widths) - 1 == len(depths) == len(self.strides):
            raise PcsslError("PointMLP needs a depth and a stride for each width after the first.")
        require_positive(k=k, strides=min(self.strides), expansion=expansion)
        self.level_widths, self.pooled_width = tuple(widths), widths[-1]
        self.stem = Dense(self.in_width, widths[0], bias=False)
        self.stages = nn.ModuleList(
            _Stage(*sizes, expansion) for sizes in zip(widths, widths[1:], depths, strict=False)
        )

    def forward(self, batch: PointBatch) -> BackboneOutput:
        points, features = batch.dense(), self.stem(self.dense_inputs(batch))
        levels = [FeatureLevel.from_dense(points, features)]
        for stage, stride in zip(self.stages, self.strides, strict=True):
            rows = ops.farthest_point_sample(points, max(1, points.shape[1] // stride))
            centers = gather(points, rows)
            points, features = (
                centers,
                stage(features, rows, ops.knn_indices(centers, points, self.k)),
            )
            levels.append(FeatureLevel.from_dense(points, features))
        point_map = torch.arange(batch.coords.shape[0], device=points.device)
        return BackboneOutput(features.amax(dim=1), levels, point_map)
