"""Labelling the points of scenes with classes, and with instances."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcssl import ops
from pcssl.checkpoint import Checkpoint, damaged
from pcssl.datasets import PointDataset
from pcssl.datasets.scenes.base import require_scenes
from pcssl.datasets.transforms import SceneWindow
from pcssl.datasets.transforms.augmentations import turned
from pcssl.errors import PcsslError, require_positive
from pcssl.models.heads import PointHead
from pcssl.models.tiling import Model, at_points, points_of_tiles
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.runtime.spill import by_chunks
from pcssl.structures import BackboneOutput, PointBatch, PointCloud

from .scenes import SceneTask, mean_of
from .supervised import SupervisedTask, require_class_count, with_data


class Labelling(NamedTuple):
    """The predictions for every point of a scene."""

    classes: np.ndarray  # [points]
    instances: np.ndarray | None = None  # [points], from 0; -1 is none
    scores: np.ndarray | None = None  # for each instance
    confidence: np.ndarray | None = None  # [points]: the probability of the predicted class
    probabilities: np.ndarray | None = None  # [points, classes], on request


@MODELS.register_module()
class SemanticSegmentation(SupervisedTask, SceneTask):
    """One class for each point of a scene.

    Args:
        head: The config of a `PointHead`.
        num_classes: The number of classes. It follows from the data.
        turns: In scoring and labelling, the probabilities are summed over so many turns about z.
    """

    panels = ("labelled_scenes", "class_scores", "confusion_matrix", "error_map")
    feature_panels = ("point_features",)
    inferencer = "SegmentationInferencer"

    def __init__(
        self, head: Mapping[str, Any], num_classes: int, turns: int = 1, **inherited: Any
    ) -> None:
        super().__init__(**inherited)
        require_positive(turns=turns)
        self.num_classes, self.turns = num_classes, turns
        self.head = self.build_point_head({"loss": {"type": "SegmentationLoss"}, **head})

    def build_point_head(self, config: Mapping[str, Any]) -> PointHead:
        return self.build_head(config, PointHead, out_width=self.num_classes)

    @classmethod
    def complete_config(cls, config: Mapping[str, Any], dataset: PointDataset) -> dict[str, Any]:
        count = len(require_scenes(dataset, cls.__name__).classes)
        if count < 2 or not dataset.has_labels:
            raise PcsslError(
                f"{cls.__name__} needs points of two classes or more, which the {dataset.split} "
                "split lacks. Pass --data PATH with labelled scenes."
            )
        return with_data(config, "num_classes", count, f"{count} classes")

    def check_checkpoint(self, checkpoint: Checkpoint, source: str | Path) -> None:
        require_class_count(checkpoint, source, self.num_classes)
        if checkpoint.data_info.codes is None:  # the numbers that `predict` writes for the classes
            raise damaged(source, "it lacks origin.codes")

    def logits(self, view: PointBatch) -> Tensor:
        """`[points, classes]`."""
        return self._logits(self.backbone(view))

    def _logits(self, output: BackboneOutput) -> Tensor:
        return self.head(output.levels[0].features).index_select(0, output.point_map)

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment(batch, generator)
        return self.losses(view, self.backbone(self.merged(view, generator)))

    def losses(self, view: PointBatch, output: BackboneOutput) -> dict[str, Tensor]:
        logits, labels = self._logits(output), view.point_labels
        if labels is None:
            raise PcsslError(f"One of {', '.join(view.ids)} has no labels. Remove it.")
        right = (logits.argmax(dim=1) == labels).sum() / (labels >= 0).sum().clamp(min=1)
        scenes = map(self.head.loss, logits.split(view.sizes), labels.split(view.sizes))
        return {"class_loss": mean_of(scenes), "accuracy": 100 * right}

    def probabilities(self, view: PointBatch) -> Tensor:
        """`[points, classes]`, as a mean over the `turns`."""
        views = (turned(view, 2 * math.pi * n / self.turns) for n in range(self.turns))
        # Along the first axis, a CPU vectorises the softmax over few classes.
        scores = [self.logits(turn).T.contiguous().softmax(dim=0) for turn in views]
        return _finite(torch.stack(scores).mean(dim=0).T)

    def members(self) -> dict[str, Callable[[PointCloud, SceneWindow], Labelling]]:
        """If several models vote: the `label` of each alone, by name. A run scores them too."""
        return {}

    def label(
        self, scene: PointCloud, window: SceneWindow, with_probabilities: bool = False
    ) -> Labelling:
        """Every point of a scene of any size."""
        return self.label_by(self.probabilities, scene, window, with_probabilities)

    def label_by(
        self, model: Model, scene: PointCloud, window: SceneWindow, with_probabilities: bool = False
    ) -> Labelling:
        """`label`, by another source of probabilities."""

        def best(view: PointBatch) -> Tensor:
            scores = model(view)
            confidence, classes = scores.max(dim=1, keepdim=True)
            return torch.cat([classes, confidence, *([scores] if with_probabilities else [])], 1)

        values = at_points(best, scene, window, next(self.parameters()).device)
        return Labelling(
            by_chunks(lambda part: part[:, 0].astype(np.int16), values),
            confidence=values[:, 1],
            probabilities=values[:, 2:] if with_probabilities else None,
        )


def _finite(logits: Tensor) -> Tensor:
    if not logits.isfinite().all():
        raise PcsslError("The model's output is not finite. Check the scene's channels.")
    return logits


@MODELS.register_module()
class PointGroup(SemanticSegmentation):
    """Each voxel also votes for its object's centre, and votes that touch are one instance.

    This is Pointcept's form of Jiang et al. (2020), without the scoring network.

    Args:
        stuff: The classes that have no instances. This follows from the data.
        unit: The length, in voxels, in which the votes and their loss are measured.
        radius: Votes of one class that are this many voxels apart still touch.
        least_points: Instances of at most this many points are dropped.
    """

    def __init__(
        self,
        stuff: Sequence[int],
        unit: float = 50.0,
        radius: float = 1.5,
        least_points: int = 100,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(unit=unit, radius=radius)
        if self.turns > 1:
            raise PcsslError("PointGroup votes in one pass. Set model.turns=1.")
        width, size = self.backbone.level_widths[0], self.backbone.voxel_size
        self.votes = PointHead(in_width=width, out_width=3, hidden_widths=(width,))
        self.stuff, self.least_points = list(stuff), least_points
        self.unit, self.radius = unit * size, radius * size

    @classmethod
    def complete_config(cls, config: Mapping[str, Any], dataset: PointDataset) -> dict[str, Any]:
        config, scenes = super().complete_config(config, dataset), require_scenes(dataset, "")
        scenes.require_instances()
        stuff = [place for place, name in enumerate(scenes.classes) if name in scenes.stuff]
        return with_data(config, "stuff", stuff, f"no instances of the classes {stuff}")

    def _centers(self, output: BackboneOutput) -> Tensor:
        level = output.levels[0]
        votes = level.coords + self.unit * self.votes(level.features).float()
        return votes.index_select(0, output.point_map)

    def losses(self, view: PointBatch, output: BackboneOutput) -> dict[str, Tensor]:
        losses = super().losses(view, output)
        assert view.instances is not None and view.point_labels is not None
        is_stuff = torch.isin(view.point_labels, view.point_labels.new_tensor([-1, *self.stuff]))
        packed = view.coords, self._centers(output), view.instances.masked_fill(is_stuff, -1)
        lengths, directions = zip(
            *map(self._vote_losses, *(values.split(view.sizes) for values in packed)), strict=True
        )
        return losses | {"vote_loss": mean_of(lengths), "direction_loss": mean_of(directions)}

    def _vote_losses(self, points: Tensor, votes: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        rows = (ids >= 0).nonzero()[:, 0]
        distinct, members = ids[rows].unique(return_inverse=True)
        points, count = points[rows], max(1, len(rows))
        wanted = (ops.grid_pool(points, members, len(distinct))[members] - points) / self.unit
        shifts = (votes.index_select(0, rows) - points) / self.unit
        cosines = functional.cosine_similarity(shifts, wanted, eps=1e-4)
        return (shifts - wanted).abs().sum() / count, (1 - cosines).sum() / count

    def label(
        self, scene: PointCloud, window: SceneWindow, with_probabilities: bool = False
    ) -> Labelling:
        def predictions(view: PointBatch) -> Tensor:
            output = self.backbone(view)
            top_score, best = _finite(self._logits(output)).softmax(dim=1).max(dim=1, keepdim=True)
            return torch.cat([best.float(), top_score, self._centers(output)], dim=1)

        classes, confidence = np.empty(len(scene), np.int16), np.empty(len(scene), np.float32)
        votes = np.empty((len(scene), 3))
        device = next(self.parameters()).device
        for tile, values in points_of_tiles(predictions, scene, window, device):
            classes[tile.rows], confidence[tile.rows] = values[:, 0], values[:, 1]
            votes[tile.rows] = values[:, 2:] + tile.origin
        instances, count = np.full(len(scene), -1, np.int32), 0
        for label in np.setdiff1d(classes, self.stuff):
            rows = np.flatnonzero(classes == label)
            groups = ops.touching_groups(votes[rows], self.radius)
            is_kept = np.bincount(groups) > self.least_points
            instances[rows] = np.where(is_kept, count + is_kept.cumsum() - 1, -1)[groups]
            count += int(is_kept.sum())
        totals, sizes = np.bincount(instances + 1, confidence)[1:], np.bincount(instances + 1)[1:]
        every = super().label(scene, window, True).probabilities if with_probabilities else None
        return Labelling(classes, instances, totals / sizes, confidence, every)
