"""SimpleView (Goyal et al., 2021)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pcssl.errors import require_positive, require_share
from pcssl.ops.rendering.splatting import sum_in_pixels
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, PointBatch

from .image_networks import PictureBackbone

_VIEWS, _DISTANCE = 6, 1.4


@MODELS.register_module()
class SimpleView(PictureBackbone):
    """Six perspective depth pictures along the axes, with one pixel for each point.

    The pooled vector joins the views' features.

    Args:
        network: Config of the `ImageNetwork`. By default a `NarrowResNet`.
        size: Side of a picture, in pixels.
        dropout: Dropout rate of the pooled vector.
        channels: Input channels besides xyz, as name to width. Each column is a further plane.
    """

    free_settings = ("size", "dropout")
    least_points = 2

    def __init__(
        self,
        network: Mapping[str, Any] | None = None,
        size: int = 128,
        dropout: float = 0.5,
        channels: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(channels)
        require_positive(size=size)
        require_share(dropout=dropout)
        self.network = self.build_network(network or {"type": "NarrowResNet"}, self.in_width - 2)
        self.norm, self.dropout = nn.BatchNorm1d(self.network.width), nn.Dropout(dropout)
        self.size, self.pooled_width = size, _VIEWS * self.network.width

    def pictures(self, batch: PointBatch) -> Tensor:
        """`[B × 6, planes, size, size]`: in each pixel, the mean with weights of 1 / depth."""
        x, y, z = batch.dense().unbind(dim=2)
        views = (-y, -y, -y, -y, -z, z), (x, -z, -x, z, x, x), (z, x, -z, -x, -y, y)
        down, right, ahead = (torch.stack(axis, dim=1).flatten(0, 1) for axis in views)
        depth = (ahead + _DISTANCE).clamp(min=1e-6)
        rows, columns = (((e / depth + 1) * self.size / 2 - 0.5).ceil() for e in (down, right))
        ones_and_depths = torch.stack([torch.ones_like(depth), depth], dim=2)
        values = torch.cat([ones_and_depths, self.channels_in_views(batch, _VIEWS)], dim=2)
        weights = ((ahead > -_DISTANCE) / depth)[..., None]
        sums = sum_in_pixels(rows, columns, weights * values, self.size)
        return sums[:, 1:] / sums[:, :1].clamp(min=1e-12)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        features = self.view_features(self.pictures(batch), _VIEWS)
        features = self.norm(features.flatten(0, 1)).unflatten(0, (-1, _VIEWS))
        return BackboneOutput(self.dropout(features.flatten(1)))
