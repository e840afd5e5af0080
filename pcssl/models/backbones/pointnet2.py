"""PointNet++ (Qi et al., 2017), with one scale or several at each level."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError, require_choice, require_positive
from pcssl.models.initialization import init_linear_layers
from pcssl.models.layers import MLP
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, FeatureLevel, PointBatch

from .base import Backbone

# For each level, its balls as (radius, neighbours, MLP widths).
_SCALES: dict[str, Sequence[Sequence[Sequence[Any]]]] = {
    "single": ([(0.2, 32, (64, 64, 128))], [(0.4, 64, (128, 128, 256))]),
    "multi": (
        [(0.1, 16, (32, 32, 64)), (0.2, 32, (64, 64, 128)), (0.4, 128, (64, 96, 128))],
        [(0.2, 32, (64, 64, 128)), (0.4, 64, (128, 128, 256)), (0.8, 128, (128, 128, 256))],
    ),
}


def linear_in_balls(
    linear: nn.Linear,
    centers: Tensor,
    points: Tensor,
    features: Tensor,
    radius: float,
    k: int,
    unit: float = 1.0,
) -> Tensor:
    """Apply `linear` to (offset / `unit` ‖ feature) of each centre's ball-query neighbours.

    `[B, M, 3]` centres, `[B, N, 3]` points and `[B, N, C]` features give `[B, M, k, width]`.
    """
    neighbors = ops.ball_query(centers, points, radius, k)
    offsets = (gather(points, neighbors) - centers[:, :, None]) / unit
    grouped = functional.linear(offsets, linear.weight[:, :3], linear.bias)
    if not features.shape[2]:
        return grouped
    # A point lies in many balls, so its features are multiplied once and then gathered.
    return grouped + gather(functional.linear(features, linear.weight[:, 3:]), neighbors)


class SetAbstraction(nn.Module):
    """Ball query, MLP and max pooling. With `scaled`, offsets are divided by the radius."""

    def __init__(
        self,
        in_width: int,
        radius: float,
        k: int,
        widths: Sequence[int],
        scaled: bool = False,
        norm: bool = True,
    ) -> None:
        super().__init__()
        require_positive(radius=radius, k=k)
        self.ball_settings = radius, k, radius if scaled else 1.0
        self.mlp = MLP((3 + in_width, *widths), norm=norm)

    def forward(self, centers: Tensor, points: Tensor, features: Tensor) -> Tensor:
        """`[B, M, 3]` centres, `[B, N, 3]` points and `[B, N, C]` features to `[B, M, width]`."""
        grouped = linear_in_balls(self.mlp.first, centers, points, features, *self.ball_settings)
        return self.mlp.finish(grouped).max(dim=2).values


@MODELS.register_module()
class PointNet2(Backbone):
    """PointNet++: set abstractions around ever fewer centres, then a global PointNet.

    Args:
        scales: `single` (SSG) or `multi` (MSG) for the paper's networks; or for each level a list
            of balls, each (radius, neighbours, MLP widths).
        num_centers: Number of centres at each level.
        global_widths: Widths of the global PointNet, the module `whole`.
        absolute_xyz: Give the first level the coordinates as features too.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
        height: Give the first level z as a feature, which in a scene is the height above the floor.
        scaled: Divide the offsets in a ball by its radius.
        norm: Use batch normalisation.
        init: Initialisation of the linear layers: `xavier_uniform`, `xavier_normal`,
            `kaiming_normal` or `lecun_uniform`, with zero biases. None keeps PyTorch's.
    """

    capabilities = frozenset({"pooled", "levels"})
    free_settings = ("num_centers", "init")
    capturable = True

    def __init__(
        self,
        scales: str | Sequence[Sequence[Sequence[Any]]] = "single",
        num_centers: Sequence[int] = (512, 128),
        global_widths: Sequence[int] = (256, 512, 1024),
        absolute_xyz: bool = False,
        channels: Mapping[str, int] | None = None,
        height: bool = False,
        scaled: bool = False,
        norm: bool = True,
        init: str | None = None,
    ) -> None:
        super().__init__(channels)
        if isinstance(scales, str):
            require_choice("model.backbone.scales", scales, _SCALES)
        levels = _SCALES[scales] if isinstance(scales, str) else scales
        if len(levels) != len(num_centers):
            raise PcsslError(
                f"The backbone has scales for {len(levels)} levels, but num_centers for "
                f"{len(num_centers)}. Make them agree."
            )
        require_positive(num_centers=min(num_centers, default=0))
        self.num_centers = num_centers
        self.first_feature = 0 if absolute_xyz else 2 if height else 3
        self.level_widths = tuple(sum(int(ball[2][-1]) for ball in balls) for balls in levels)
        in_widths = (self.in_width - self.first_feature, *self.level_widths)
        self.levels = nn.ModuleList(
            nn.ModuleList(
                SetAbstraction(width, radius, k, widths, scaled, norm)
                for radius, k, widths in balls
            )
            for width, balls in zip(in_widths, levels, strict=False)
        )
        self.whole = MLP((3 + self.level_widths[-1], *global_widths), norm=norm)
        self.pooled_width, self.pools_levels = self.whole.out_width, not global_widths
        init_linear_layers(self, init)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        points, features = batch.dense(), self.dense_inputs(batch)[..., self.first_feature :]
        levels = []
        for count, balls in zip(self.num_centers, self.levels, strict=True):
            centers = gather(points, ops.farthest_point_sample(points, min(count, points.shape[1])))
            scales = [ball(centers, points, features) for ball in balls.children()]
            points, features = centers, torch.cat(scales, dim=2)
            levels.append(FeatureLevel.from_dense(points, features))
        pooled = self.whole(torch.cat([points, features], dim=2)).max(dim=1).values
        return BackboneOutput(pooled, levels)
