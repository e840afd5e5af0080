"""Semantic segmentation by a network and a forest that vote."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcssl import ops
from pcssl.checkpoint import Checkpoint, damaged
from pcssl.datasets import PointDataset
from pcssl.datasets.scenes.base import require_scenes
from pcssl.datasets.scenes.examples import draw_examples
from pcssl.datasets.transforms import GroundWindow, RandomLift, SceneWindow
from pcssl.datasets.transforms.ground_window import FEATURES, HEIGHT, HEIGHT_WIDTH, SURFACE
from pcssl.errors import PcsslError, require_positive
from pcssl.models.forest import Forest
from pcssl.models.heads import PointHead
from pcssl.ops.terrain.features import SHAPE_COLUMNS
from pcssl.registry import MODELS
from pcssl.runtime.devices import autocast
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch, PointCloud

from .scenes import mean_of
from .segmentation import Labelling, SemanticSegmentation

# Smoothing stops where a channel changes by about this much. The shape's columns are 0 to 1.
_EDGES = {"intensity": 0.3, "color": 0.25}
_HEIGHT_EDGE, _SHAPE_EDGE = 1.7, 0.25
_FOREST_WEIGHT = 0.3
_BALANCE = 0.25  # the loss weighs a class by its count to the power of minus this
_TAUGHT_EVERY = 4  # the forest teaches the network at every fourth point
_TEACHER_SMOOTHING = 8  # steps, among those points
_SURE = 0.4  # the forest's probability from which it teaches
_CLICK_WEIGHT = 0.2  # of few labels beside the forest's, since a network learns them by heart


@MODELS.register_module()
class ForestSegmentation(SemanticSegmentation):
    """A forest on hand-made features votes with the network, and their vote is smoothed.

    Where few points have labels, the network also learns the forest's answers for the others. It
    needs a `GroundWindow`.

    Args:
        feature_width: The width of the window's `shape_features`. It follows from the data.
        forest_weight: The forest's share of the vote. With 0, the network answers alone. A run
            records 0.3 unless it is set. None is 0.3, or 0.5 with few labels.
        trees: The number of trees.
        examples: The forest learns from at most so many points of each class.
        smoothing: The steps of smoothing. By default 8, or 32 with few labels.
    """

    class_weights: Tensor
    shares: Tensor  # of the classes among all training points, by the forest
    has_few_labels: Tensor

    def __init__(
        self,
        feature_width: int,
        forest_weight: float | None = None,
        trees: int = 32,
        examples: int = 5000,
        smoothing: int | None = None,
        turns: int = 3,
        **inherited: Any,
    ) -> None:
        super().__init__(turns=turns, **inherited)
        require_positive(examples=examples)
        if not 0 <= (forest_weight or 0) <= 1:
            raise PcsslError(f"model.forest_weight must be from 0 to 1, not {forest_weight!r}.")
        self.forest_weight, self.examples, self.smoothing = forest_weight, examples, smoothing
        channels = {FEATURES: feature_width, HEIGHT: HEIGHT_WIDTH, **self.backbone.channels}
        channels.pop(SURFACE, None)  # which is among the features
        self.forest_channels, self.feature_width = list(channels), feature_width
        self.forest = Forest(sum(channels.values()), self.num_classes, trees)
        self.forest_seed = int(torch.randint(2**31, (), device="cpu"))
        self.register_buffer("class_weights", torch.ones(self.num_classes))
        self.register_buffer("shares", torch.ones(self.num_classes))
        self.register_buffer("has_few_labels", torch.tensor(False))

    def build_point_head(self, config: Mapping[str, Any]) -> PointHead:
        """It also reads each point's own inputs, so that a voxel may hold two classes."""
        self.backbone.require(PointHead.needs, type(self).__name__)
        width = self.backbone.level_widths[0] + self.backbone.input_width
        return MODELS.build_as(
            PointHead, config, "model.head", in_width=width, out_width=self.num_classes
        )

    @classmethod
    def complete_config(cls, config: Mapping[str, Any], dataset: PointDataset) -> dict[str, Any]:
        config, scenes = super().complete_config(config, dataset), require_scenes(dataset, "")
        if not (isinstance(scenes.window, GroundWindow) and scenes.window.features):
            raise PcsslError(
                "The forest needs hand-made features. Set preprocessing to one GroundWindow, or "
                "model.type to SemanticSegmentation."
            )
        return (
            {"forest_weight": _FOREST_WEIGHT}
            | config
            | {"feature_width": scenes.window.feature_width}
        )

    def check_checkpoint(self, checkpoint: Checkpoint, source: str | Path) -> None:
        super().check_checkpoint(checkpoint, source)
        if not self.forest.is_sound():
            raise damaged(source, "its forest has a path that ends in no leaf")

    def training_data(self, dataset: PointDataset) -> PointDataset:
        scenes = require_scenes(dataset, type(self).__name__)
        is_read = scenes.has_few_labels or FEATURES in self.channels
        return scenes if is_read else scenes.without_fields(FEATURES)

    def prepare(self, dataset: PointDataset) -> None:
        scenes = require_scenes(dataset, type(self).__name__)
        drawn = draw_examples(scenes, self.forest_channels, self.examples, self.forest_seed)
        if not len(drawn.labels):
            return
        rng, inputs, labels = np.random.default_rng(self.forest_seed), drawn.inputs, drawn.labels
        for lift in (step for step in self.augmentations if isinstance(step, RandomLift)):
            rows, lifted = lift.of_examples(inputs, self.feature_width, rng)
            inputs, labels = np.r_[inputs, lifted], np.r_[labels, labels[rows]]
        self.forest.fit(inputs, labels, self.forest_seed)
        found = self.forest(torch.from_numpy(drawn.unsorted)).argmax(dim=1)
        counts = found.bincount(minlength=self.num_classes) + 1
        self.shares.copy_(counts / counts.sum())
        self.class_weights.copy_(torch.from_numpy(drawn.counts).clamp(min=1) ** -_BALANCE)
        self.has_few_labels.fill_(scenes.has_few_labels)

    def logits(self, view: PointBatch) -> Tensor:
        return self._point_logits(view, view)

    def _point_logits(self, view: PointBatch, merged: PointBatch) -> Tensor:
        inputs = self.backbone.point_inputs(view)
        output = self.backbone(merged, inputs)
        features = output.levels[0].features.index_select(0, output.point_map)
        return self.head(torch.cat([features, inputs], dim=1)).float()

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        logits, labels = self._point_logits(view, self.merged(view, generator)), view.point_labels
        assert labels is not None
        right = (logits.argmax(dim=1) == labels).sum() / (labels >= 0).sum().clamp(min=1)
        pairs = zip(logits.split(view.sizes), labels.split(view.sizes), strict=True)
        loss = mean_of(self.head.loss(*pair, self.class_weights) for pair in pairs)
        if not self.has_few_labels:
            return {"class_loss": loss, "accuracy": 100 * right}
        taught = self._pseudo_label_loss(view, logits)
        return {"class_loss": _CLICK_WEIGHT * loss, "forest_loss": taught, "accuracy": 100 * right}

    def _pseudo_label_loss(self, view: PointBatch, logits: Tensor) -> Tensor:
        every = torch.arange(len(logits), device=logits.device)
        parts = [rows[::_TAUGHT_EVERY] for rows in every.split(view.sizes)]
        rows, sizes = torch.cat(parts), tuple(map(len, parts))
        few = replace(view.take(rows), sizes=sizes)
        with autocast(logits.device, torch.float32):
            wanted = self._smoothed(self._forest_vote(few), few, _TEACHER_SMOOTHING)
        confidence, best = wanted.max(dim=1)
        weights = self.shares[best] ** -0.5 / self.shares.sqrt().sum() * (confidence > _SURE)
        errors = weights * functional.cross_entropy(logits[rows], wanted, reduction="none")
        return mean_of(of_scene.mean() for of_scene in errors.split(sizes))

    def _forest_vote(self, view: PointBatch) -> Tensor:
        features, *narrow = (view.channels[name] for name in self.forest_channels)
        # Each part costs a pass over all that is joined.
        return self.forest(torch.cat([features, torch.cat(narrow, 1)], 1), view.coords)

    def _smoothed(self, probabilities: Tensor, view: PointBatch, steps: int) -> Tensor:
        guide = [
            view.channels[HEIGHT][:, -1:] / _HEIGHT_EDGE,
            view.channels[FEATURES][:, SHAPE_COLUMNS] / _SHAPE_EDGE,
            *(
                view.channels[name] / _EDGES[name]
                for name in _EDGES
                if name in self.forest_channels
            ),
        ]
        return ops.smooth_bilateral(
            probabilities, view.coords, torch.cat(guide, dim=1), view.bounds, steps
        )

    def probabilities(self, view: PointBatch) -> Tensor:
        usual = 0.5 if self.has_few_labels else _FOREST_WEIGHT
        return self._vote(usual if self.forest_weight is None else self.forest_weight, view)

    def _vote(self, forest_weight: float, view: PointBatch) -> Tensor:
        vote = view.coords.new_zeros(len(view.coords), self.num_classes)
        if forest_weight > 0:
            vote += forest_weight * self._forest_vote(view)
        if forest_weight < 1:
            vote += (1 - forest_weight) * super().probabilities(view)
        usual = 32 if self.has_few_labels else 8
        return self._smoothed(vote, view, usual if self.smoothing is None else self.smoothing)

    def members(self) -> dict[str, Callable[[PointCloud, SceneWindow], Labelling]]:
        return {
            name: partial(self.label_by, partial(self._vote, weight))
            for name, weight in (("forest", 1.0), ("network", 0.0))
        }
