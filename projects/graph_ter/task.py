"""Learning transformation-equivariant features."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pcssl.datasets.transforms import ShufflePoints
from pcssl.errors import PcsslError, require_choice
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch

from .decoder import TransformationDecoder

# For each kind: its number of parameters, and their largest absolute value.
_KINDS = {"translation": (3, 0.2), "rotation": (3, math.radians(5)), "shear": (6, 0.2)}


def moved(points: Tensor, parameters: Tensor, kind: str) -> Tensor:
    """Transform `[..., 3]` points, each by its own parameters. Rotations are about x, y, then z."""
    if kind == "translation":
        return points + parameters
    if kind == "shear":
        first, second = parameters.chunk(2, dim=-1)
        return points + first * points.roll(-1, dims=-1) + second * points.roll(1, dims=-1)
    for angles in parameters.unbind(dim=-1):  # rolling brings each axis to the front in turn
        fixed, a, b = points.unbind(dim=-1)
        cos, sin = angles.cos(), angles.sin()
        points = torch.stack([a * cos - b * sin, a * sin + b * cos, fixed], dim=-1)
    return points


@MODELS.register_module()
class GraphTER(Task):
    """GraphTER: transforms some points of a cloud, and regresses each one's transformation.

    Args:
        head: Config of the `TransformationDecoder`.
        kind: The transformation: `translation`, `rotation` or `shear`.
        share: Fraction of the points that are transformed.
        local: Transform the neighbourhood of one random point, not points from all over the cloud.
        isotropic: Give all transformed points of a cloud the same parameters.
        decode_all: Build the decoder's graphs on all points, not only on the transformed ones.
    """

    def __init__(
        self,
        head: Mapping[str, Any],
        kind: str = "translation",
        share: float = 0.25,
        local: bool = False,
        isotropic: bool = True,
        decode_all: bool = True,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_choice("model.kind", kind, _KINDS)
        if not 0 < share <= 1:
            raise PcsslError(f"model.share must be above 0 and at most 1, not {share!r}.")
        self.kind, self.share, self.local = kind, share, local
        self.isotropic, self.decode_all = isotropic, decode_all
        self.head = self.build_head(head, TransformationDecoder, out_width=_KINDS[kind][0])

    def pair(
        self, view: PointBatch, generator: BatchGenerator
    ) -> tuple[PointBatch, PointBatch, Tensor]:
        """The clouds before and after, and the `[B, M, P]` parameters of their first M points."""
        view = ShufflePoints()(view, generator)
        if self.local:
            order = (view.dense() - view.dense()[:, :1]).norm(dim=2).argsort(dim=1)
            view = view.take((order + view.offsets[:-1, None]).flatten())
        points, (size, limit) = view.dense(), _KINDS[self.kind]
        count = math.ceil(self.share * points.shape[1])
        params = generator.uniform(-limit, limit, 1 if self.isotropic else count, size)
        after = torch.cat([moved(points[:, :count], params, self.kind), points[:, count:]], dim=1)
        return view, replace(view, coords=after.flatten(0, 1)), params.expand(-1, count, -1)

    def predict(self, before: PointBatch, after: PointBatch, count: int) -> Tensor:
        nodes = None if self.decode_all else count
        features = (
            self.backbone.features_at(clouds.dense()[:, :nodes], self.backbone(clouds))
            for clouds in (before, after)
        )
        return self.head(*features)[:, :count]

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        before, after, params = self.pair(self.augment(batch, generator), generator)
        return {"loss": self.head.loss(self.predict(before, after, params.shape[1]), params)}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        before, after, params = self.pair(view, generator)
        chosen, rest = before.dense().tensor_split([count := params.shape[1]], dim=1)
        predicted = moved(chosen, self.predict(before, after, count), self.kind)
        parts = {"before": chosen, "after": after.dense()[:, :count], "guessed": predicted}
        return Illustration(
            "Moved points",
            "The last row moves the orange points by what the model reads from the first two.",
            {name: Sketch.of_parts(rest, points) for name, points in parts.items()},
        )
