"""MVCNN (Su et al., 2015) on pictures of points, and MVTN (Hamdi et al., 2021)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pcssl.errors import PcsslError, require_positive
from pcssl.models.layers import MLP
from pcssl.ops.rendering.splatting import in_views, soft_depth
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, PointBatch

from .base import Backbone
from .image_networks import PictureBackbone


@MODELS.register_module()
class MVCNN(PictureBackbone):
    """One image network on views from all around, and the maximum of its features over the views.

    Args:
        network: Config of the `ImageNetwork`. By default timm's ResNet-18, untrained.
        views: The number of cameras, evenly spaced about z.
        elevation: Their elevation, in degrees.
        size: Side of a picture, in pixels.
        point_size: A point covers a square of so many pixels, an odd number.
        radius: A picture spans the ball of this radius.
        channels: Input channels besides xyz, as name to width. Each column is a further plane.
    """

    free_settings: ClassVar[tuple[str, ...]] = (
        "views",
        "elevation",
        "size",
        "point_size",
        "radius",
    )
    least_points: int | None = 2
    azimuths: Tensor

    def __init__(
        self,
        network: Mapping[str, Any] | None = None,
        views: int = 12,
        elevation: float = 30.0,
        size: int = 224,
        point_size: int = 3,
        radius: float = 1.0,
        channels: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(channels)
        require_positive(views=views, size=size, point_size=point_size, radius=radius)
        if not point_size % 2:
            raise PcsslError(f"model.backbone.point_size must be odd, not {point_size}.")
        self.network = self.build_network(network or {"type": "TimmNetwork"}, self.in_width - 2)
        self.norm, self.pooled_width = nn.LayerNorm(self.network.width), self.network.width
        self.views, self.elevation, self.size = views, elevation, size
        self.point_size, self.radius = point_size, radius
        self.register_buffer("azimuths", torch.arange(views) * (360 / views), persistent=False)

    def angles(self, batch: PointBatch) -> tuple[Tensor, Tensor]:
        """The `[B, views]` azimuths and elevations, in degrees."""
        azimuths = self.azimuths.expand(batch.dense().shape[0], -1)
        return azimuths, torch.full_like(azimuths, self.elevation)

    def pictures(self, batch: PointBatch) -> Tensor:
        """`[B × views, planes, size, size]`."""
        points = in_views(batch.dense() / self.radius, *self.angles(batch)).flatten(0, 1)
        values = self.channels_in_views(batch, self.views)
        return soft_depth(points, self.size, values, self.point_size)

    def forward(self, batch: PointBatch) -> BackboneOutput:
        features = self.view_features(self.pictures(batch), self.views)
        return BackboneOutput(self.norm(features.amax(dim=1)))


@MODELS.register_module()
class MVTN(MVCNN):
    """An `MVCNN` whose cameras a small point network moves for each cloud.

    That network learns through the renderer. A camera may turn half way to the next, and rise or
    sink by 90°.

    Args:
        selector: Config of the backbone that reads the points. By default `PointNet`.
        selector_widths: Its features pass an MLP of these widths, and one of five times the views.
        dropout: Dropout rate in that MLP.
    """

    free_settings = ("elevation", "size", "point_size", "radius", "dropout")
    least_points = None

    def __init__(
        self,
        selector: Mapping[str, Any] | None = None,
        selector_widths: Sequence[int] = (512, 256, 40, 40, 40),
        dropout: float = 0.5,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        selector = selector or {"type": "PointNet"}
        self.selector = MODELS.build_as(Backbone, selector, "model.backbone.selector")
        widths = self.selector.pooled_width, *selector_widths, 5 * self.views
        self.moves = MLP(widths, dropout=dropout)
        self.to_angles = nn.Linear(widths[-1], 2 * self.views)
        for tensor in self.to_angles.parameters():  # so that it starts as an MVCNN
            nn.init.normal_(tensor, std=1e-3)

    def angles(self, batch: PointBatch) -> tuple[Tensor, Tensor]:
        azimuths, elevations = super().angles(batch)
        moves = self.to_angles(self.moves(self.selector(batch).pooled)).float().tanh()
        turns, rises = moves.chunk(2, dim=1)
        return azimuths + turns * (180 / self.views), elevations + 90 * rises
