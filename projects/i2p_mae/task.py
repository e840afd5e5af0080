"""Masking that is guided by pictures, and the prediction of their features."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pcssl import ops
from pcssl.datasets import PointDataset
from pcssl.errors import require_positive
from pcssl.models.backbones.multi_scale import Scale
from pcssl.models.tasks import MultiScaleFilling
from pcssl.models.tasks.masking import masked_mean
from pcssl.models.tasks.scenes import ORIGIN, with_origins
from pcssl.models.teachers import Album, ImageModel, Pictures
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .maps import SalientMaps, at_places


@MODELS.register_module()
class I2PMAE(MultiScaleFilling):
    """I2P-MAE: salient tokens stay visible, and predict an image model's features around them.

    The hidden tokens predict their points, as in Point-M2AE. The pictures show a cloud before its
    augmentation.

    Args:
        pictures: Config of the `Pictures`.
        teacher: Config of a `TransformersModel`. Its class token's attention is the saliency.
        temperature: A token stays visible in proportion to exp(saliency / temperature).
        feature_weight: Weight of the loss on the features.
        cached: Encode each cloud's pictures once, and keep all their maps in memory.
    """

    def __init__(
        self,
        pictures: Mapping[str, Any],
        teacher: Mapping[str, Any],
        temperature: float = 1.0,
        feature_weight: float = 1.0,
        cached: bool = False,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(temperature=temperature, feature_weight=feature_weight)
        self.pictures = MODELS.build_as(Pictures, pictures, "model.pictures")
        self.teacher = MODELS.build_as(ImageModel, teacher, "model.teacher")
        self.viewer, self.cached = SalientMaps(self.teacher), cached
        self.temperature, self.feature_weight = temperature, feature_weight
        blank = torch.ones(1, 3, self.pictures.size, self.pictures.size)
        width = len(self.pictures) * (self.viewer.encode(blank).shape[1] - 1)
        self.to_features = nn.Linear(
            self.backbone.level_widths[-2], self.backbone.neighbors[-2] * width
        )

    def check_data(self, dataset: PointDataset) -> None:
        self.pictures.check(dataset.ids)

    def prepare(self, dataset: PointDataset) -> None:
        if self.cached:
            self.album = Album(dataset, self.pictures, self.viewer)

    def maps(self, batch: PointBatch) -> Tensor:
        """`[B, views, 1 + D, rows, columns]`."""
        if self.cached:
            return self.album.look_up(batch)
        maps = self.viewer.encode(self.pictures(batch).flatten(0, 1) / 255)
        return maps.unflatten(0, (len(batch), -1))

    def draw_salient(
        self, scales: Sequence[Scale], saliency: Tensor, generator: BatchGenerator
    ) -> list[Tensor]:
        """`draw_visible`, without replacement from the softmax of `[B, G]` saliencies."""
        gumbel = -(-generator.uniform(1e-7, 1 - 1e-7, saliency.shape[1]).log()).log()
        ranks = (saliency / self.temperature + gumbel).argsort(dim=1).argsort(dim=1)
        return self.visible_below(scales, ranks >= self.num_hidden)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        maps, view = self.maps(batch), self.augment(with_origins(batch), generator)
        scales = self.backbone.group(view, generator.integers(0, view.sizes))

        def places(points: Tensor) -> Tensor:
            """Where some of the view's own points lie in the pictures."""
            rows = ops.knn_indices(points, view.dense(), 1)[..., 0]
            return self.pictures.locate(gather(view.dense(ORIGIN), rows))

        saliency = at_places(maps[:, :, :1], places(scales[-1].centers)).mean(dim=(2, 3))
        filled = self.fill(view, scales, self.draw_salient(scales, saliency, generator))
        wanted = at_places(maps[:, :, 1:], places(filled.true.points()))
        errors = self.to_features(filled.tokens).float() - wanted.reshape(*filled.hidden.shape, -1)
        return {
            "points_loss": filled.chamfer_loss(),
            "feature_loss": self.feature_weight
            * masked_mean(errors.square().mean(dim=2), ~filled.hidden),
        }
