"""Upsampling a sparse draw of a cloud to the cloud."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from pcssl import ops
from pcssl.datasets.transforms import (
    RandomJitter,
    RandomResample,
    RandomTilt,
    Renormalize,
    ShufflePoints,
)
from pcssl.errors import PcsslError, require_positive
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch

from .upsampler import Upsampler, repulsion

_WEIGHT = 100 / 3  # the authors' 100, on a mean over the three coordinates
_INPUT_PERTURBATIONS = (RandomJitter(sigma=0.025, limit=0.05), RandomTilt(sigma=0.03, limit=0.09))


@MODELS.register_module()
class PUNet(Task):
    """PU-Net: upsamples a random subset of a cloud's points, with the whole cloud as the target.

    Args:
        head: Config of the `Upsampler`.
        patch_points: Train on patches of this many points around a random one, scaled to the unit
            ball. None trains on whole clouds.
        repulsion_width: Bandwidth of the repulsion loss: about the distance within which points
            repel.
        perturb_input: Jitter the sparse cloud in half of the steps and tilt it in half, as the
            authors do. The target stays as it is.
    """

    def __init__(
        self,
        head: Mapping[str, Any],
        patch_points: int | None = None,
        repulsion_width: float = 0.03,
        perturb_input: bool = False,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(repulsion_width=repulsion_width)
        require_positive(patch_points=1 if patch_points is None else patch_points)
        self.head = self.build_head(head, Upsampler)
        self.patch_points, self.repulsion_width = patch_points, repulsion_width
        self.perturbations = _INPUT_PERTURBATIONS if perturb_input else ()

    def upsample(self, sparse: PointBatch) -> Tensor:
        """`[B, ratio × N, 3]`, for clouds like those of the training."""
        points = sparse.dense()
        return self.head(points, self.backbone.features_at(points, self.backbone(sparse)))

    def _patches(self, batch: PointBatch, generator: BatchGenerator) -> PointBatch:
        if (count := self.patch_points) is None:
            return batch
        points = (batch := ShufflePoints()(batch, generator)).dense()
        rows = ops.knn_indices(points[:, :1], points, count)[:, 0] + batch.offsets[:-1, None]
        patches = replace(batch.take(rows.flatten()), sizes=(count,) * len(batch))
        return Renormalize()(patches, generator)

    def _pair(self, view: PointBatch, generator: BatchGenerator) -> tuple[PointBatch, Tensor]:
        if not (count := view.dense().shape[1] // self.head.ratio):
            raise PcsslError(f"The clouds have fewer points than the ratio {self.head.ratio}.")
        return RandomResample(count)(view, generator), view.dense()[:, : count * self.head.ratio]

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(self._patches(batch, generator), generator)
        sparse, dense = self._pair(view, generator)
        for perturbation in self.perturbations:
            if generator.shared.random() < 0.5:
                sparse = perturbation(sparse, generator)
        predicted = self.upsample(sparse)
        return {
            "surface_loss": _WEIGHT * self.head.loss(predicted, dense),
            "repulsion_loss": repulsion(predicted, self.repulsion_width),
        }

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        sparse, dense = self._pair(self._patches(view, generator), generator)
        clouds = {"sparse": sparse.dense(), "upsampled": self.upsample(sparse), "true": dense}
        caption = f"Each point of the first row becomes {self.head.ratio}."
        return Illustration("Upsampling", caption, {k: Sketch(v) for k, v in clouds.items()})
