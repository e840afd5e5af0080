"""Finding the boxes of a scene's objects."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcssl import ops
from pcssl.checkpoint import Checkpoint
from pcssl.datasets import BoxDataset, PointDataset
from pcssl.datasets.boxes.base import require_boxes
from pcssl.datasets.transforms import RandomResample, RandomRotate, SceneWindow
from pcssl.datasets.transforms.boxes import counts_in
from pcssl.datasets.transforms.frames import from_z_up, vectors_to_z_up
from pcssl.datasets.transforms.windows import Tile
from pcssl.errors import PcsslError, require_positive
from pcssl.models.backbones import PatchBackbone, VoxelBackbone
from pcssl.models.heads import BoxHead
from pcssl.models.tiling import over_tiles
from pcssl.registry import MODELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import Boxes, PointBatch, PointCloud

from .scenes import mean_of
from .supervised import SupervisedTask, require_class_count

_MAX_DEGREES_IF_ALIGNED = 5.0


@MODELS.register_module()
class Detection(SupervisedTask):
    """Any backbone under a `BoxHead`.

    Args:
        head: The config of a `BoxHead`.
        sizes: Each class's mean size. By default it follows from the data, as `aligned` does.
        aligned: All boxes have a yaw of 0. Turning loosens them, so it is limited to 5 degrees.
        points: Draw so many of a window's points. Backbones on voxels need no such draw.
    """

    panels = ("detected_boxes", "class_scores")
    inferencer = "DetectionInferencer"
    head: BoxHead

    def __init__(
        self,
        head: Mapping[str, Any],
        sizes: Sequence[Sequence[float]],
        aligned: bool,
        points: int | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        if points is None and not isinstance(self.backbone, VoxelBackbone | PatchBackbone):
            raise PcsslError(
                f"{type(self.backbone).__name__} needs equally large clouds. Set model.points to "
                "their size, such as 20000."
            )
        require_positive(points=1 if points is None else points)
        if not sizes or any(len(size) != 3 or min(size) <= 0 for size in sizes):
            raise PcsslError("model.sizes needs a length, width and height above 0 for each class.")
        self.points, self.aligned, self.num_classes = points, aligned, len(sizes)
        self.head = self.build_head(head, BoxHead, sizes=sizes, aligned=aligned)
        for augmentation in self.augmentations:
            if aligned and isinstance(augmentation, RandomRotate):
                augmentation.degrees = min(augmentation.degrees, _MAX_DEGREES_IF_ALIGNED)

    @classmethod
    def complete_config(cls, config: Mapping[str, Any], dataset: PointDataset) -> dict[str, Any]:
        scenes = require_boxes(dataset, cls.__name__)
        sizes = config.get("sizes") or scenes.mean_sizes()
        if len(sizes) != len(scenes.classes):
            raise PcsslError(
                f"model.sizes has {len(sizes)} entries, and the data {len(scenes.classes)} "
                "classes. Remove the setting, which follows from the data."
            )
        yaws = scenes.all_boxes().yaws
        return {"aligned": bool(len(yaws) and not yaws.any()), **config, "sizes": sizes}

    def check_data(self, dataset: PointDataset) -> None:
        scenes = require_boxes(dataset, type(self).__name__)
        scenes.require_points_in_boxes()
        scenes.require_voxel_size(getattr(self.backbone, "voxel_size", scenes.window.voxel_size))

    def check_checkpoint(self, checkpoint: Checkpoint, source: str | Path) -> None:
        require_class_count(checkpoint, source, self.num_classes)

    def prepare(self, dataset: PointDataset) -> None:
        assert isinstance(dataset, BoxDataset)
        dataset.collect_objects()

    def _head_outputs(
        self, view: PointBatch, generator: BatchGenerator
    ) -> tuple[Sequence[Any], Tensor]:
        """The head's raw predictions for each scene, and the backbone's pooled vectors."""
        view = view.without_labels()
        if self.points is not None:  # which also shuffles them, as a ball holds its first points
            view = RandomResample(self.points)(view, generator)
        output = self.backbone(from_z_up(view, self.up_axis))
        levels = [
            level._replace(coords=vectors_to_z_up(level.coords, self.up_axis))
            for level in output.levels
        ]
        return self.head(view, replace(output, levels=levels)), output.pooled

    def loss(self, batch: PointBatch, generator: BatchGenerator) -> dict[str, Tensor]:
        view = self.augment_upright(batch, generator)
        predictions, pooled = self._head_outputs(view, generator)
        gt_boxes = [boxes.hulls() if self.aligned else boxes for boxes in view.boxes]
        scenes = [self.head.losses(*pair) for pair in zip(predictions, gt_boxes, strict=True)]
        losses = {name: mean_of(scene[name] for scene in scenes) for name in scenes[0]}
        if not (self.backbone.pools_levels or isinstance(self.backbone, VoxelBackbone)):
            # DDP waits for a gradient of every weight, and the head may leave the last ones idle.
            losses["label_loss"] = losses["label_loss"] + 0 * pooled.float().mean()
        return losses

    def detect(self, scene: PointCloud, window: SceneWindow, every_class: bool = False) -> Boxes:
        """In a scene of any size: float64 boxes in its coordinates, the best first.

        Args:
            every_class: Give each box once for every class that it may have, as scoring does.
        """
        candidates = []
        for tile, rows in over_tiles(
            self._candidates, scene, window, next(self.parameters()).device
        ):
            inside = rows[_belongs(rows[:, :7], tile)].double()
            inside[:, :3] += torch.from_numpy(tile.origin)
            candidates.append(inside)
        values, scores, class_scores = torch.cat(candidates).tensor_split([7, 8], dim=1)
        values[:, 6] = (values[:, 6] + math.pi) % (2 * math.pi) - math.pi
        kept = self.head.suppress(Boxes(values, class_scores.argmax(dim=1), scores[:, 0]))
        values, class_scores = values[kept], class_scores[kept]
        if every_class:
            rows, labels = class_scores.nonzero().T
            boxes = Boxes(values[rows], labels, class_scores[rows, labels])
        else:
            boxes = Boxes(values, class_scores.argmax(dim=1), class_scores.amax(dim=1))
        assert boxes.scores is not None
        return boxes[boxes.scores.argsort(descending=True, stable=True)]

    def _candidates(self, tile: PointBatch) -> Tensor:
        """A row for each box that stays: its values, its score and its class_scores."""
        (predictions,), _ = self._head_outputs(tile, BatchGenerator(0, [0]))
        boxes, class_scores = self.head.decode(predictions)
        assert boxes.scores is not None
        rows = torch.cat([boxes.values, boxes.scores[:, None], class_scores], dim=1)
        if not rows.isfinite().all():
            raise PcsslError("The model's output is not finite. Check the scene's channels.")
        kept = (boxes.scores > self.head.least_score).nonzero()[:, 0]
        if self.head.least_points:
            kept = kept[counts_in(boxes[kept], tile.coords) >= self.head.least_points]
        return rows[kept[self.head.suppress(boxes[kept])]]


def _belongs(boxes: Tensor, tile: Tile) -> Tensor:
    """`[K]`: whether each box's centre lies in the tile's core, and not in its margin.

    The slack keeps an object on the border in both tiles, rather than in neither.
    """
    core = np.unique(tile.places)
    if len(core) == len(tile.cloud) or not len(boxes):
        return torch.ones(len(boxes), dtype=torch.bool)
    plan = torch.tensor([1.0, 1.0, 0.0])
    centers, points = boxes[:, :3] * plan, torch.from_numpy(tile.cloud.points).float() * plan
    to_core, to_any = (
        ops.knn(centers[None], part[None], 1)[0][0, :, 0] for part in (points[core], points)
    )
    return to_core <= to_any + boxes[:, 3:5].norm(dim=1) / 4
