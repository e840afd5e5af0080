"""P2P, or Point-to-Pixel prompting (Wang et al., 2022)."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pcssl import ops
from pcssl.errors import PcsslError, require_positive
from pcssl.ops.rendering.splatting import in_views, sum_in_pixels, widened
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, PointBatch

from .image_networks import PictureBackbone
from .patch_graph import GraphLayer

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
AZIMUTHS = tuple(18 + 42.75 * view for view in range(8))
_NORMS = (_BatchNorm, nn.LayerNorm, nn.GroupNorm)


@MODELS.register_module()
class P2P(PictureBackbone):
    """Learns to paint a cloud so that a frozen image network can tell what it is.

    Each point's features are summed into the pixels under it, and a few convolutions colour the
    picture. Training draws one random view. Otherwise the features are the mean over `azimuths`.

    Args:
        network: Config of the `ImageNetwork`. By default ResNet-18, from its ImageNet weights.
        frozen: Train only the network's normalisation layers.
        size: Side of a picture, in pixels. Each view of a cloud is scaled to fill it.
        point_widths: Widths of a linear layer and of the EdgeConv that follows it.
        k: Number of neighbours in that EdgeConv.
        azimuths, elevation: The views outside training, in degrees.
        training_azimuths, training_elevations: The ranges from which training draws its view.
        channels: Input channels besides xyz, as name to width, such as `dict(normal=3)`.
    """

    free_settings = (
        *("frozen", "size", "k", "azimuths", "elevation"),
        *("training_azimuths", "training_elevations"),
    )
    mean: Tensor
    std: Tensor
    azimuths: Tensor

    def __init__(
        self,
        network: Mapping[str, Any] | None = None,
        frozen: bool = True,
        size: int = 224,
        point_widths: Sequence[int] = (8, 64),
        k: int = 32,
        azimuths: Sequence[float] = AZIMUTHS,
        elevation: float = 27.0,
        training_azimuths: Sequence[float] = (0.0, 360.0),
        training_elevations: Sequence[float] = (18.0, 54.0),
        channels: Mapping[str, int] | None = None,
    ) -> None:
        from timm.models.resnet import BasicBlock

        super().__init__(channels)
        require_positive(k=k, azimuths=len(azimuths))
        if size < 4 or size % 2:
            raise PcsslError(f"model.backbone.size must be even and at least 4, not {size}.")
        first, width = point_widths
        self.stem, self.edges = nn.Linear(self.in_width, first), GraphLayer(2 * first, width)
        self.to_pixels = nn.Linear(width, width)
        self.coloring = nn.Sequential(
            BasicBlock(width, width), nn.Conv2d(width, width, 1), nn.Conv2d(width, 3, 1)
        )
        usual = {"type": "TimmNetwork", "weights": "timm/resnet18.tv_in1k"}
        self.network = self.build_network(network or usual, 3)
        for layer in self.network.modules() if frozen else ():
            for name, weight in layer.named_parameters(recurse=False):
                weight.requires_grad_(isinstance(layer, _NORMS) or name == "cls_token")
        self.pooled_width, self.size, self.k = self.network.width, size, k
        self.elevation, self.ranges = elevation, (training_azimuths, training_elevations)
        for name, values in (("mean", _MEAN), ("std", _STD)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.register_buffer("azimuths", torch.tensor(azimuths).float(), persistent=False)

    def angles(self, points: Tensor) -> list[Tensor]:
        """The `[B, views]` azimuths and elevations, in degrees."""
        if self.training:
            return [points.new_empty(len(points), 1).uniform_(*ends) for ends in self.ranges]
        azimuths = self.azimuths.expand(points.shape[0], -1)
        return [azimuths, torch.full_like(azimuths, self.elevation)]

    def point_features(self, batch: PointBatch) -> Tensor:
        points, features = batch.dense(), self.stem(self.dense_inputs(batch))
        return self.to_pixels(
            self.edges.on_edges(features, ops.knn_indices(points, points, self.k))
        )

    def paint(self, places: Tensor, features: Tensor) -> Tensor:
        """`[B, 3, size, size]` in 0 to 1, of points at `[B, N, 2]` places (right, down)."""
        places = places.mT - places.amin(dim=1)[..., None]
        pixel = places.amax(dim=(1, 2), keepdim=True).clamp(min=1e-9) / (self.size - 3)
        cells = (places / pixel).floor()
        columns, rows = (cells + self.size // 2 - 1 - (cells.amax(2, True) / 2).floor()).unbind(1)
        sums = sum_in_pixels(rows, columns, features, self.size)
        return self.coloring(
            widened(sums.contiguous(memory_format=torch.channels_last), 3)
        ).sigmoid()

    def forward(self, batch: PointBatch) -> BackboneOutput:
        points, features = batch.dense(), self.point_features(batch)
        views = in_views(points, *self.angles(points))[..., :2].unbind(dim=1)
        pictures = (self.paint(places, features) for places in views)  # one at a time, for memory
        pooled = [self.view_features((picture - self.mean) / self.std, 1) for picture in pictures]
        return BackboneOutput(torch.cat(pooled, dim=1).mean(dim=1))
