"""Joint-embedding prediction on runs of neighbouring patches."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcssl.errors import PcsslError, require_positive, require_share
from pcssl.models import make_ema, update_ema
from pcssl.models.backbones import PointTransformer
from pcssl.models.tasks import Task
from pcssl.ops.points.packing import squared_distances
from pcssl.registry import MODELS
from pcssl.runtime.devices import send
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, Patches, PointBatch, Sketch

from .predictor import TokenPredictor


def nearest_first_order(centers: Tensor) -> Tensor:
    """`[B, G]` rows: from the least x + y + z, always on to the nearest centre not yet visited."""
    distances = squared_distances(centers, centers)
    order = [centers.sum(dim=2).argmin(dim=1, keepdim=True)]
    visited = torch.zeros_like(distances[:, 0])
    for _ in range(centers.shape[1] - 1):
        visited = visited.scatter(1, order[-1], torch.inf)
        onward = distances.take_along_dim(order[-1][..., None], dim=1)[:, 0] + visited
        order.append(onward.argmin(dim=1, keepdim=True))
    return torch.cat(order, dim=1)


@MODELS.register_module()
class PointJEPA(Task):
    """Point-JEPA: predicts an EMA teacher's tokens of several target runs from one context run.

    Args:
        head: Config of the `TokenPredictor`.
        targets: The number of target runs. They may overlap.
        target_share: The range from which their length is drawn, as a share of the patches.
        context_share: The same for the context, as a share of the patches that are no target.
        momentum: The teacher's first and last momentum, between which it rises linearly.
    """

    needs = ("blocks",)
    backbone: PointTransformer

    def __init__(
        self,
        head: Mapping[str, Any],
        targets: int = 4,
        target_share: tuple[float, float] = (0.15, 0.2),
        context_share: tuple[float, float] = (0.4, 0.75),
        momentum: tuple[float, float] = (0.9995, 0.99999),
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(targets=targets)
        require_share(context_share=min(context_share), momentum=max(momentum))
        count = self.backbone.num_patches
        if int(count * min(target_share)) < 1 or targets * int(count * max(target_share)) >= count:
            raise PcsslError(
                f"Of {count} patches, each of {targets} targets needs one, and the context one "
                "more. Change model.target_share, model.targets or the backbone's num_patches."
            )
        self.head = self.build_head(head, TokenPredictor)
        self.teacher = make_ema(self.backbone.blocks)
        self.targets, self.momentum = targets, momentum
        self.target_share, self.context_share = target_share, context_share

    def draw_runs(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Places in the order: the `[C]` context, and the `[targets, T]` targets."""
        count = self.backbone.num_patches
        length = int(count * rng.uniform(*self.target_share))
        targets = rng.integers(count - length + 1, size=(self.targets, 1)) + np.arange(length)
        rest = np.setdiff1d(np.arange(count), targets)
        length = max(1, int(len(rest) * rng.uniform(*self.context_share)))
        return rest[rng.integers(len(rest) - length + 1) :][:length], targets

    def ordered_patches(self, view: PointBatch, generator: BatchGenerator) -> Patches:
        patches = self.backbone.group(view, start=generator.integers(0, view.sizes))
        return patches.take(nearest_first_order(patches.centers))

    @torch.no_grad()
    def teach(self, tokens: Tensor, centers: Tensor) -> Tensor:
        """The teacher's last tokens, standardised. It shares the student's two embeddings."""
        tokens, positions = tokens.float(), self.backbone.locate(centers)
        for block in self.teacher.eval():
            tokens = block(tokens + positions)
        return functional.layer_norm(tokens, tokens.shape[2:])

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        centers, neighbors = self.ordered_patches(self.augment(batch, generator), generator)
        context, targets = (send(e, centers.device) for e in self.draw_runs(generator.shared))
        tokens = self.backbone.embed(neighbors)
        wanted = self.teach(tokens, centers)[:, targets]
        seen = self.backbone.encode(tokens[:, context], centers[:, context]).levels[-1].dense()
        predicted = self.head(seen, centers[:, context], centers[:, targets])
        spread = wanted.flatten(1, 2).std(dim=1, correction=0).mean()  # collapsed if under 0.1
        return {"loss": self.head.loss(predicted, wanted), "target_spread": spread}

    def after_step(self) -> None:
        first, last = self.momentum
        update_ema(self.teacher, self.backbone.blocks, first + (last - first) * self.progress)

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        patches = self.ordered_patches(view, generator)
        context, targets = self.draw_runs(generator.shared)
        runs = [
            Patches(*(part[:, run] for part in patches)).points() for run in (context, *targets)
        ]
        return Illustration(
            "Context and targets",
            "The student sees the grey points, and predicts the teacher's tokens of each colour.",
            {"cloud": Sketch(view.dense()), "runs": Sketch.of_parts(*runs)},
        )
