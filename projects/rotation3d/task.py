"""Classifying where a cloud's top points."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pcssl.datasets.transforms.augmentations import transformed
from pcssl.datasets.transforms.frames import from_z_up, vectors_to_z_up
from pcssl.errors import require_positive
from pcssl.models.initialization import init_linear_layers
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Illustration, PointBatch, Sketch


def up_directions(count: int) -> Tensor:
    """`[count, 3]`: a cube's 6 faces, those and its 12 edges, or else a sunflower on the sphere."""
    if count in (6, 18):
        steps = torch.tensor(list(product((0.0, 1.0, -1.0), repeat=3)))
        return functional.normalize(
            steps[steps.abs().sum(dim=1).argsort(stable=True)[1 : count + 1]]
        )
    heights, turns = torch.linspace(1, -1, count), torch.arange(count) * math.pi * (3 - 5**0.5)
    radii = (1 - heights.square()).clamp(min=0).sqrt()
    return torch.stack([radii * turns.cos(), radii * turns.sin(), heights], dim=1)


def turns_to(directions: Tensor) -> Tensor:
    """`[K, 3, 3]`: the shortest turns that take z there."""
    x, y, z = directions.T
    axes = torch.stack([-(y.atan2(x)).sin(), y.atan2(x).cos(), 0 * z], dim=1)
    across = torch.linalg.cross(torch.eye(3)[None], axes[:, None])
    return torch.matrix_exp(z.clamp(-1, 1).acos()[:, None, None] * across)


@MODELS.register_module()
class Rotation3D(Task):
    """It needs upright data.

    Args:
        directions: The number of turns.
        head_init: As `PointNet`'s `init`, for the head.
    """

    turns: Tensor

    def __init__(
        self,
        head: Mapping[str, Any],
        directions: int = 18,
        head_init: str | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(directions=directions - 1)
        self.register_buffer("turns", turns_to(up_directions(directions)), persistent=False)
        self.head = self.build_head(head, out_width=directions)
        init_linear_layers(self.head, head_init)

    def turned(self, upright: PointBatch, labels: Tensor) -> PointBatch:
        return from_z_up(transformed(upright, self.turns[labels]), self.up_axis)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        labels = generator.integers(0, len(self.turns))
        view = self.turned(self.augment_upright(batch, generator), labels)
        logits = self.head(self.backbone(view).pooled)
        right = (logits.argmax(dim=1) == labels).float().mean()
        return {"loss": self.head.loss(logits, labels), "accuracy": 100 * right}

    def illustrate(self, view: PointBatch, generator: BatchGenerator) -> Illustration:
        labels = generator.integers(0, len(self.turns))
        upright = PointBatch(vectors_to_z_up(view.coords, self.up_axis), view.sizes, view.channels)
        turned = self.turned(upright, labels)
        guesses = self.head(self.backbone(turned).pooled).argmax(dim=1)
        back = transformed(upright, self.turns[guesses].mT @ self.turns[labels])
        titles = ["right" if each else "wrong" for each in guesses == labels]
        rows = {
            "turned": Sketch(turned.dense()),
            "turned back": Sketch(from_z_up(back, self.up_axis).dense(), titles=titles),
        }
        return Illustration("Turns", "Each cloud is turned back by the model's guess.", rows)
