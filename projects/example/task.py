"""A small but complete pretext task, to copy."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn import functional

from pcssl.errors import require_share
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch


@MODELS.register_module()
class CutDirection(Task):
    """Predicts the direction from which a plane has cut a cloud.

    To see where a part is missing, an encoder must know what whole shapes look like.

    Args:
        head: Config of the head that regresses the direction.
        share: Fraction of the points that the plane cuts off.
    """

    def __init__(self, head: Mapping[str, Any], share: float = 0.25, **inherited: Any) -> None:
        super().__init__(**inherited)
        require_share(share=share)
        self.share = share
        self.head = self.build_head(head, out_width=3)

    def cut(self, points: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Split `[B, N, 3]` points into those kept and those farthest along `[B, 3]` directions."""
        order = (points * directions[:, None]).sum(dim=2).argsort(dim=1)
        ranked = points.take_along_dim(order[..., None], dim=1)
        kept = points.shape[1] - int(self.share * points.shape[1])
        return ranked[:, :kept], ranked[:, kept:]

    def guess(self, points: Tensor) -> Tensor:
        centered = points - points.mean(dim=1, keepdim=True)  # or the mean would reveal the cut
        return self.head(self.backbone(PointBatch.from_dense(centered)).pooled)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        points = self.augment(batch, generator).dense()
        directions = functional.normalize(generator.normal(3))
        return {"loss": self.head.loss(self.guess(self.cut(points, directions)[0]), directions)}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        kept, gone = self.cut(view.dense(), generator.normal(3))
        guessed = self.cut(view.dense(), self.guess(kept))
        rows = {"true": Sketch.of_parts(kept, gone), "guessed": Sketch.of_parts(*guessed)}
        return Illustration("Cuts", "The encoder sees only the grey points of the first row.", rows)
