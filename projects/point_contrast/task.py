"""Contrasting the matched points of two views."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from pcssl.errors import require_positive
from pcssl.models.heads import PointHead
from pcssl.models.tasks.scenes import SceneTask, View, matches, mean_of
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch


@MODELS.register_module()
class PointContrast(SceneTask):
    """PointContrast: contrasts the features of matched points in two views of a scene.

    The views come from `augmentations`, which should crop the scene as well as transform it.

    Args:
        head: Config of the `PointHead` that projects the features. Its `loss` is by default
            `PointInfoNCELoss`.
        width: Width of the projected features.
        radius: Points match if they lay at most this many voxels apart before augmentation.
        pairs: Maximum number of matches in one scene.
        candidates: A point's match is drawn from this many nearest points within `radius`.
    """

    def __init__(
        self,
        head: Mapping[str, Any],
        width: int = 32,
        radius: float = 1.5,
        pairs: int = 4096,
        candidates: int = 1,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(radius=radius, pairs=pairs, candidates=candidates)
        config = {"loss": {"type": "PointInfoNCELoss"}, **head}
        self.head = self.build_head(config, PointHead, out_width=width)
        self.radius, self.pairs, self.candidates = radius, pairs, candidates

    def _encode_view(self, batch: PointBatch, generator: BatchGenerator) -> View:
        augmented = self.view(batch, generator)
        view = View.of(augmented, self.backbone(self.merged(augmented, generator)))
        return view._replace(features=self.head(view.features))

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        first, second = (self._encode_view(batch, generator) for _ in range(2))
        size = self.backbone.voxel_size
        scenes = matches(first, second, generator, self.radius * size, self.pairs, self.candidates)
        return {"loss": mean_of(self.head.loss(a, b, coords / size) for a, b, coords in scenes)}
