"""Orientation estimation as a pretext task."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.datasets.transforms.augmentations import transformed
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.errors import require_at_least
from pcssl.models.initialization import init_linear_layers
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch


def up_directions(count: int) -> Tensor:
    """`[count, 3]`: a cube's 6 faces, those and its 12 edges, or else a Fibonacci sphere."""
    if count in (6, 18):
        steps = torch.tensor(list(product((0.0, 1.0, -1.0), repeat=3)))
        by_length = steps.abs().sum(dim=1).argsort(stable=True)
        return functional.normalize(steps[by_length[1 : count + 1]])
    heights, azimuths = torch.linspace(1, -1, count), torch.arange(count) * math.pi * (3 - 5**0.5)
    radii = (1 - heights.square()).clamp(min=0).sqrt()
    return torch.stack([radii * azimuths.cos(), radii * azimuths.sin(), heights], dim=1)


def rotations_to(directions: Tensor) -> Tensor:
    """`[K, 3, 3]`: the smallest rotations that take the z axis to `[K, 3]` directions."""
    x, y, z = directions.T
    axes = torch.stack([-(y.atan2(x)).sin(), y.atan2(x).cos(), 0 * z], dim=1)
    skew = torch.linalg.cross(torch.eye(3)[None], axes[:, None])
    return torch.matrix_exp(z.clamp(-1, 1).acos()[:, None, None] * skew)


@MODELS.register_module()
class Rotation3D(Task):
    """Rotation3D: rotates a cloud's up axis to one of a few directions, and classifies which.

    The data must be upright.

    Args:
        head: Config of the classifier, such as `ClassifierHead`.
        directions: Number of directions, and so of classes.
        head_init: Initialisation of the head, by the names that `PointNet`'s `init` takes.
    """

    rotations: Tensor

    def __init__(
        self,
        head: Mapping[str, Any],
        directions: int = 18,
        head_init: str | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_at_least(2, directions=directions)
        self.register_buffer("rotations", rotations_to(up_directions(directions)), persistent=False)
        self.head = self.build_head(head, out_width=directions)
        init_linear_layers(self.head, head_init)

    def rotated(self, upright: PointBatch, labels: Tensor) -> PointBatch:
        return from_z_up(transformed(upright, self.rotations[labels]), self.up_axis)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        labels = generator.integers(0, len(self.rotations))
        view = self.rotated(self.augment_upright(batch, generator), labels)
        logits = self.head(self.backbone(view).pooled)
        accuracy = (logits.argmax(dim=1) == labels).float().mean()
        return {"loss": self.head.loss(logits, labels), "accuracy": 100 * accuracy}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        labels = generator.integers(0, len(self.rotations))
        upright = self.upright(view)
        rotated = self.rotated(upright, labels)
        predictions = self.head(self.backbone(rotated).pooled).argmax(dim=1)
        back = transformed(upright, self.rotations[predictions].mT @ self.rotations[labels])
        titles = ["right" if is_right else "wrong" for is_right in predictions == labels]
        rows = {
            "turned": Sketch(rotated.dense()),
            "turned back": Sketch(from_z_up(back, self.up_axis).dense(), titles=titles),
        }
        return Illustration("Turns", "Each cloud is turned back by the model's guess.", rows)
