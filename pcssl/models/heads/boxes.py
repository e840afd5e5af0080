"""The contract for detectors' heads, and what they share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError, require_choice, require_positive, require_share, suggest
from pcssl.models.backbones import Backbone, VoxelBackbone
from pcssl.structures import BackboneOutput, Boxes, FeatureLevel, PointBatch
from pcssl.structures.point_batch import bounds_of

from .base import Head

_OVERLAPS = ("hull", "volume", "bev")


class Candidates(NamedTuple):
    """Decoded boxes, before non-maximum suppression (NMS)."""

    boxes: Boxes  # each with its likeliest class, and the score that ranks it in NMS
    class_scores: Tensor  # [K, classes]


class BoxHead(Head):
    """Base class of detection heads. A subclass writes `forward`, `losses` and `decode`.

    Args:
        sizes: Mean (length, width, height) of each class.
        aligned: Whether all boxes are axis-aligned, with a yaw of 0.
        nms_iou: IoU threshold of non-maximum suppression (NMS).
        nms_overlap: The IoU that NMS uses: of the axis-aligned `hull`s, of the rotated `volume`s,
            or `bev`, in the bird's-eye view.
        nms_by_class: Run NMS within each class, not across classes.
        least_score: Boxes with a lower score are dropped.
        least_points: Boxes that contain fewer points are dropped.
    """

    needs = ("levels",)
    compiled_methods = ()  # every scene has another number of boxes

    def __init__(
        self,
        sizes: Sequence[Sequence[float]],
        aligned: bool,
        nms_iou: float = 0.25,
        nms_overlap: str = "hull",
        nms_by_class: bool = True,
        least_score: float = 0.05,
        least_points: int = 5,
    ) -> None:
        super().__init__()
        require_share(nms_iou=nms_iou, least_score=least_score)
        require_choice("model.head.nms_overlap", nms_overlap, _OVERLAPS)
        self.num_classes, self.aligned = len(sizes), aligned
        self.nms_iou, self.nms_overlap, self.nms_by_class = nms_iou, nms_overlap, nms_by_class
        self.least_score, self.least_points = least_score, least_points

    def forward(self, batch: PointBatch, output: BackboneOutput) -> Sequence[Any]:
        """One raw prediction for each scene, in any form that `losses` and `decode` accept."""
        raise NotImplementedError

    def losses(self, predictions: Any, gt_boxes: Boxes) -> dict[str, Tensor]:
        """Named losses of one scene's predictions. `gt_boxes` may be empty."""
        raise NotImplementedError

    def decode(self, predictions: Any) -> Candidates:
        """Turn one scene's predictions into boxes and class scores."""
        raise NotImplementedError

    def suppress(self, boxes: Boxes) -> Tensor:
        """Run NMS, and return the indices of the boxes that remain, best first."""
        assert boxes.scores is not None
        values = (boxes.hulls() if self.nms_overlap == "hull" else boxes).values
        groups = boxes.labels if self.nms_by_class else None
        return ops.box_nms(values, boxes.scores, self.nms_iou, groups, self.nms_overlap == "bev")


class Headings:
    """Encodes a yaw as a bin and a residual in half bins. With one bin, every yaw is 0."""

    def __init__(self, bins: int) -> None:
        require_positive(heading_bins=bins)
        self.bins, self.step = bins, 2 * math.pi / bins

    def decode(self, outputs: Tensor) -> Tensor:
        """`[..., 2 × bins]` logits and residuals to `[...]` yaws."""
        logits, residuals = outputs.chunk(2, dim=-1)
        best = logits.argmax(dim=-1, keepdim=True)
        return (best + residuals.gather(-1, best) / 2)[..., 0] * self.step * (self.bins > 1)

    def losses(self, outputs: Tensor, yaws: Tensor) -> tuple[Tensor, Tensor]:
        """The bins' cross-entropy and the residuals' Huber loss, each summed over `[K]` yaws."""
        logits, residuals = outputs.chunk(2, dim=1)
        nearest = (yaws / self.step).round()
        bins = nearest.nan_to_num(0, 0, 0).long() % self.bins
        targets = 2 * (yaws / self.step - nearest)
        bin_loss = functional.cross_entropy(logits, bins, reduction="sum")
        residuals = residuals.gather(1, bins[:, None])[:, 0]
        return bin_loss, functional.huber_loss(residuals, targets, reduction="sum")


def voxel_level(backbone: Backbone) -> int | None:
    """Index of a voxel backbone's output level, or None for any other backbone."""
    if isinstance(backbone, VoxelBackbone):
        return backbone.last_level % len(backbone.level_widths)
    return None


def sample_level(level: FeatureLevel, count: int) -> tuple[Tensor, Tensor]:
    """Farthest point sampling of a level: `[B, count, 3]` coordinates, `[B, count, C]` features."""
    rows = ops.farthest_point_sample(level.coords, count, offsets=bounds_of(level.sizes))
    features = level.features.index_select(0, rows.flatten())
    return level.coords[rows], features.unflatten(0, rows.shape)


def override_defaults(
    defaults: Mapping[str, float], overrides: Mapping[str, float] | None, key: str
) -> dict[str, float]:
    """`defaults`, updated by the `overrides` that a config gives at `model.head.<key>`."""
    for name, value in (overrides or {}).items():
        if name not in defaults:
            raise PcsslError(f"model.head.{key} has no {name!r}. {suggest(name, defaults)}")
        if not isinstance(value, int | float):
            raise PcsslError(f"model.head.{key}.{name} must be a number, not {value!r}.")
    return {**defaults, **(overrides or {})}
