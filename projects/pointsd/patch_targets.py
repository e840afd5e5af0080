"""Per-patch targets: the teacher's feature map, sampled where each patch appears in a picture."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.datasets import PointDataset
from pcssl.datasets.loading import batches_of
from pcssl.errors import require_positive
from pcssl.models.backbones import Backbone
from pcssl.models.heads import Head
from pcssl.models.teachers import Pictures, TransformersModel
from pcssl.registry import MODELS
from pcssl.runtime.cache import cached, fingerprint
from pcssl.runtime.collectives import on_main
from pcssl.runtime.devices import autocast, default_device

from .picture_task import Pair
from .targets import ImageTeacher

_CLOUDS_TO_FIT = 128
_WHITENING_STRENGTH = 0.7


@MODELS.register_module()
class PatchProjector(Head):
    """Predicts from each token the teacher's local features in every view.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        views: Number of views of each cloud. The task sets it.
        components: Number of principal components of the teacher's features that are predicted for
            a view.
        hidden_width: Width of the hidden layer.
        weight: Weight of `patch_loss`, beside the loss of the whole cloud.
        loss: Config of `self.loss`. By default `MSELoss`.
    """

    needs = ("levels",)
    capturable = True

    def __init__(
        self,
        in_width: int,
        views: int,
        components: int = 32,
        hidden_width: int = 256,
        weight: float = 1.0,
        loss: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(loss)
        require_positive(components=components, hidden_width=hidden_width, weight=weight)
        self.components, self.weight = components, weight
        self.layers = nn.Sequential(
            nn.Linear(in_width, hidden_width),
            nn.GELU(),
            nn.Linear(hidden_width, views * components),
        )

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        return {"in_width": backbone.level_widths[-1]}

    def forward(self, tokens: Tensor) -> Tensor:
        """`[tokens, in_width]` to `[tokens, views × components]`."""
        return self.layers(tokens)


class MappingTeacher(ImageTeacher):
    """An image teacher that also keeps each picture's feature map, reduced by PCA."""

    model: TransformersModel
    bases: Tensor  # [V, D, components]

    def __init__(self, model: TransformersModel, pictures: Pictures, components: int) -> None:
        super().__init__(model)
        self.pictures, self.components = pictures, components
        maps = model.with_map(torch.ones(1, 3, pictures.size, pictures.size))[1]
        self.width, self.grid = maps.shape[1], maps.shape[2:]
        self.register_buffer("bases", torch.empty(0), persistent=False)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.model.fingerprint, self.bases)

    def target_width(self, student: Any) -> int:
        return self.width * len(self.pictures)

    def fit(self, dataset: PointDataset) -> None:
        """Fit each view's PCA, on a fixed number of clouds."""
        device = default_device()

        def fit_bases() -> Tensor:
            rows = np.linspace(0, len(dataset) - 1, _CLOUDS_TO_FIT).astype(int).tolist()
            batches = batches_of(dataset, rows)
            rendered = torch.cat([self.pictures(batch.to(device)) for batch in batches])
            key = fingerprint(self.model.fingerprint, f"{self.components} components", rendered)
            return cached(key, lambda: torch.stack(list(map(self._basis, rendered.unbind(dim=1)))))

        self.bases = on_main(fit_bases).to(device)

    def _basis(self, pictures: Tensor) -> Tensor:
        maps = torch.cat([self.model.with_map(part / 255)[1] for part in pictures.split(64)])
        rows = (maps - maps.mean(dim=0)).movedim(1, -1).flatten(0, 2).cpu().double()
        variances, directions = torch.linalg.eigh(rows.T @ rows / len(rows))
        variances = variances.flip(0)[: self.components].clamp(min=0)
        directions = directions.flip(1)[:, : self.components]
        # Rounding must not choose the signs, or a run could not resume on another machine.
        directions *= directions.take_along_dim(directions.abs().argmax(0, True), dim=0).sign()
        gains = (variances + 1e-3 * variances.mean() + 1e-12) ** (-_WHITENING_STRENGTH / 2)
        gains /= (variances * gains**2).mean().sqrt().clamp(min=1e-3)
        return functional.pad(directions * gains, (0, self.components - len(gains)))

    def encode(self, pictures: Tensor) -> Tensor:
        pooled, maps = self.model.with_map(pictures)
        with autocast(maps.device, torch.float32):
            reduced = self.bases.mT @ maps.flatten(2).unflatten(0, (-1, len(self.bases)))
        return torch.cat([pooled, reduced.flatten(0, 1).flatten(1)], dim=1)

    def center(self, encoded: Tensor) -> None:
        """Subtract from the feature maps, in place, each position's mean over all clouds."""
        encoded[..., self.width :] -= encoded[..., self.width :].mean(dim=0)

    def forward(self, pair: Pair, generator: Any) -> Tensor:
        return pair.pictures[..., : self.width].flatten(1)

    def at(self, pair: Pair, points: Tensor) -> Tensor:
        """Sample the maps at `[B, M, 3]` unaugmented points, to `[B, M, V × components]`."""
        maps = pair.pictures[..., self.width :].flatten(0, 1).unflatten(1, (-1, *self.grid))
        # A network that does not pad leaves out the pixels beyond its last whole patch.
        size, patch = self.pictures.size, self.model.patch_size
        grid = (self.pictures.locate(points) + 1) * (size / (size - size % patch)) - 1
        sampled = functional.grid_sample(
            maps, grid.flatten(0, 1)[:, None], padding_mode="border", align_corners=False
        )
        return sampled.reshape(len(points), -1, points.shape[1]).mT
