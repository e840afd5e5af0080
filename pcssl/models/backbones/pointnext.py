"""PointNeXt-S (Qian et al., 2022)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.errors import require_positive
from pcssl.models.layers import MLP, Dense
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone
from .pointnet2 import linear_in_balls


class _ResidualAbstraction(nn.Module):
    """A set abstraction with a skip connection. It halves the points and doubles the width."""

    def __init__(self, width: int, radius: float, k: int) -> None:
        super().__init__()
        require_positive(radius=radius, k=k)
        self.radius, self.k = radius, k
        self.first = Dense(3 + width, width, bias=False)
        self.second = Dense(width, 2 * width, activation=None, bias=False)
        self.skip = nn.Linear(width, 2 * width)

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        center_indices = ops.farthest_point_sample(points, max(1, points.shape[1] // 2))
        centers = gather(points, center_indices)
        grouped = linear_in_balls(
            self.first.linear, centers, points, features, self.radius, self.k, unit=self.radius
        )
        pooled = self.second(self.first.finish(grouped)).max(dim=2).values
        return centers, (pooled + self.skip(gather(features, center_indices))).relu()


@MODELS.register_module()
class PointNeXt(Backbone):
    """PointNeXt-S: a linear stem, residual set abstractions, then a global PointNet (`whole`).

    Args:
        width: Width of the stem. Each set abstraction doubles it.
        depth: The number of set abstractions.
        radius: Ball-query radius of the first set abstraction.
        radius_scaling: Factor by which the radius grows from each set abstraction to the next.
        k: Number of neighbours in a ball.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
    """

    capabilities = frozenset({"pooled", "levels", "point_map"})
    free_settings = ("k",)
    capturable = True

    def __init__(
        self,
        width: int = 32,
        depth: int = 4,
        radius: float = 0.15,
        radius_scaling: float = 1.5,
        k: int = 32,
        channels: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(channels)
        self.level_widths = tuple(width << level for level in range(depth + 1))
        self.pooled_width = last = self.level_widths[-1]
        self.stem = nn.Linear(self.in_width, width)
        self.stages = nn.ModuleList(
            _ResidualAbstraction(width << level, radius * radius_scaling**level, k)
            for level in range(depth)
        )
        self.whole = MLP((3 + last, last, last), bias=False)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        points, features = batch.dense(), self.stem(self.dense_inputs(batch))
        levels = [FeatureLevel.from_dense(points, features)]
        for stage in self.stages:
            points, features = stage(points, features)
            levels.append(FeatureLevel.from_dense(points, features))
        pooled = self.whole(torch.cat([points, features], dim=2)).max(dim=1).values
        point_map = torch.arange(batch.coords.shape[0], device=points.device)
        return BackboneOutput(pooled, levels, point_map)
