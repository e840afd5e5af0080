"""SECOND's head (Yan et al., 2018), with OpenPCDet's targets and losses."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl.errors import PcsslError, require_positive
from pcssl.models.backbones import Backbone, VoxelBackbone
from pcssl.registry import MODELS
from pcssl.structures import BackboneOutput, Boxes, PointBatch

from .birds_eye import BirdsEyeNeck
from .boxes import BoxHead, Candidates, override_defaults, voxel_level

_WEIGHTS = {"label": 1.0, "box": 2.0, "direction": 0.2}
_PRIOR = 0.01  # an anchor's score before training
_DIRECTION_OFFSET = math.pi / 4  # keeps common headings away from the direction bins' border
_PRE_NMS_TOP_K = 4096
_MAX_LOG_RATIO = 5.0


class Anchors(NamedTuple):
    """One scene's predictions. In each cell, anchors 2k and 2k + 1 belong to class k."""

    logits: Tensor  # [X, Y, anchors]
    features: Tensor  # [X, Y, width], from which an anchor's box is regressed
    xs: Tensor  # [X]: the cells' centres
    ys: Tensor  # [Y]


@MODELS.register_module()
class AnchorHead(BoxHead):
    """SECOND's anchor-based detection head, on a bird's-eye-view (BEV) feature map.

    Each cell has two anchors a class: its mean box at 0° and at 90°. The module `scoring`
    classifies the anchors, and `fitting` regresses their boxes and directions.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        level: Index of the backbone level to read. The task sets it.
        voxel: The backbone's voxel size along x, y and z. The task sets it.
        sizes: Mean (length, width, height) of each class. The task takes them from the data.
        aligned: Whether all boxes are axis-aligned. The task takes it from the data.
        stride: Width of a BEV cell, in voxels.
        slices: Number of height slices that are stacked into a BEV cell.
        column_width: Width to which the stacked slices are projected.
        widths: Width of each stage of the 2D neck. Each later stage halves the resolution.
        depths: Number of convolutions in each of those stages.
        out_width: Width of each stage's output, once it is upsampled to the first's resolution.
        matching: Anchors with at least this IoU are positive, and those below this minus 0.15 are
            negative. One number, or one for each class. A box's best anchor is always positive.
        weights: Weights of the `label`, `box` and `direction` losses.
        nms_iou: IoU threshold of non-maximum suppression (NMS).
        nms_overlap: The IoU that NMS uses: `hull`, `volume` or `bev`, as in `BoxHead`.
        nms_by_class: Run NMS within each class, not across classes.
        least_score: Boxes with a lower score are dropped.
        least_points: Boxes that contain fewer points are dropped.
        norm_momentum: Momentum of the neck's batch normalisation.
    """

    needs = ("voxels",)
    shapes: Tensor
    matching: Tensor

    def __init__(
        self,
        in_width: int,
        level: int,
        voxel: Sequence[float],
        sizes: Sequence[Sequence[float]],
        aligned: bool,
        stride: int = 8,
        slices: int = 6,
        column_width: int = 256,
        widths: Sequence[int] = (128, 256),
        depths: Sequence[int] = (6, 6),
        out_width: int = 256,
        matching: float | Sequence[float] = 0.5,
        weights: Mapping[str, float] | None = None,
        nms_iou: float = 0.01,
        nms_overlap: str = "bev",
        nms_by_class: bool = False,
        least_score: float = 0.1,
        least_points: int = 0,
        norm_momentum: float = 0.1,
    ) -> None:
        super().__init__(
            sizes, aligned, nms_iou, nms_overlap, nms_by_class, least_score, least_points
        )
        require_positive(stride=stride, out_width=out_width, column_width=column_width)
        if stride % 2**level:
            raise PcsslError(
                f"The backbone ends at cells of {2**level} voxels. Set model.head.stride to that, "
                "or to a multiple."
            )
        thresholds = torch.tensor(matching).float().flatten()
        if len(thresholds) not in (1, len(sizes)):
            raise PcsslError(
                f"model.head.matching has {len(thresholds)} numbers, for {len(sizes)} classes. "
                "Give one, or one for each."
            )
        self.level, self.cell = level, stride * voxel[0]
        self.weights = override_defaults(_WEIGHTS, weights, "weights")
        cell = [stride * side for side in voxel]
        pooled_width = in_width if stride > 2**level else None
        self.neck = BirdsEyeNeck(
            in_width, cell, slices, pooled_width, column_width, widths, depths, out_width
        )
        for layer in self.neck.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.momentum = norm_momentum
        shapes: list[tuple[float, ...]] = []
        for length, width, height in sizes:
            across = (width, length, height, 0) if aligned else (length, width, height, math.pi / 2)
            shapes += [(length, width, height, 0), across]
        self.register_buffer("shapes", torch.tensor(shapes).float(), persistent=False)
        self.register_buffer("matching", thresholds.expand(len(sizes)).clone(), persistent=False)
        self.scoring = nn.Linear(self.neck.out_width, len(shapes))
        self.fitting = nn.Linear(self.neck.out_width, 8 * len(shapes))  # a box, and its direction
        nn.init.constant_(self.scoring.bias, math.log(_PRIOR / (1 - _PRIOR)))
        nn.init.normal_(self.fitting.weight, std=0.001)
        nn.init.zeros_(self.fitting.bias)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        level = voxel_level(backbone)
        assert isinstance(backbone, VoxelBackbone) and level is not None
        voxel = [backbone.voxel_size * side for side in (1, 1, backbone.tall)]
        return {"in_width": backbone.level_widths[level], "level": level, "voxel": voxel}

    def forward(self, batch: PointBatch, output: BackboneOutput) -> Sequence[Anchors]:
        maps, xs, ys = self.neck(output.levels[self.level])
        scenes = zip(self.scoring(maps).float(), maps, strict=True)
        return [Anchors(logits, features, xs, ys) for logits, features in scenes]

    def _regress(self, predictions: Anchors, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The `[K, 7]` anchors at `[K, 3]` (x, y, type) indices, and their `[K, 8]` regressions."""
        x, y, types = indices.T
        features = predictions.features.flatten(0, 1).index_select(0, x * len(predictions.ys) + y)
        outputs = self.fitting(features).float().unflatten(1, (-1, 8))
        shapes = self.shapes[types]
        centers = torch.stack([predictions.xs[x], predictions.ys[y], shapes[:, 2] / 2], dim=1)
        anchors = torch.cat([centers, shapes], dim=1)
        return anchors, outputs.take_along_dim(types[:, None, None], dim=1)[:, 0]

    def assign(self, xs: Tensor, ys: Tensor, gt_boxes: Boxes) -> Tensor:
        """`[X, Y, anchors]`: the index of each anchor's box, -1 if negative, or -2 if ignored.

        The IoU is between BEV footprints, each rotated to its nearest axis and at least a cell
        wide.
        """
        gt_indices = gt_boxes.labels.new_full((len(xs), len(ys), len(self.shapes)), -1)
        gt_sizes = self._footprints(gt_boxes.values[:, 3:])
        for label in gt_boxes.labels.unique().tolist():
            rows = (gt_boxes.labels == label).nonzero()[:, 0]
            types = slice(2 * label, 2 * label + 2)
            anchor_sizes = self._footprints(self.shapes[types])
            centers, sizes = gt_boxes.centers[rows], gt_sizes[rows]
            along_x = _overlap_lengths(xs, anchor_sizes[:, 0], centers[:, 0], sizes[:, 0])
            along_y = _overlap_lengths(ys, anchor_sizes[:, 1], centers[:, 1], sizes[:, 1])
            overlaps = along_x[:, None] * along_y  # [X, Y, 2, boxes]
            ious = overlaps / (anchor_sizes.prod(dim=1)[:, None] + sizes.prod(dim=1) - overlaps)
            max_ious, best_gt = ious.max(dim=3)
            is_best, forced = (ious > (1 - 1e-4) * ious.flatten(0, 2).amax(dim=0)).max(dim=3)
            pos_iou_thr = self.matching[label]
            is_ignored = max_ious >= pos_iou_thr - 0.15
            by_threshold = rows[best_gt].where(max_ious >= pos_iou_thr, -1 - is_ignored.long())
            gt_indices[..., types] = rows[forced].where(is_best, by_threshold)
        return gt_indices

    def _footprints(self, shapes: Tensor) -> Tensor:
        is_crosswise = shapes[:, 3:].sin().abs() > shapes[:, 3:].cos().abs()
        return shapes[:, :2].flip(1).where(is_crosswise, shapes[:, :2]).clamp(min=self.cell)

    def losses(self, predictions: Anchors, gt_boxes: Boxes) -> dict[str, Tensor]:
        from torchvision.ops import sigmoid_focal_loss

        gt_indices = self.assign(predictions.xs, predictions.ys, gt_boxes)
        is_positive = gt_indices >= 0
        anchors, outputs = self._regress(predictions, is_positive.nonzero())
        matched, count = gt_boxes[gt_indices[is_positive]], max(1, len(anchors))
        shifts = (matched.centers - anchors[:, :3]) / _offset_units(anchors)
        targets = torch.cat([shifts, (matched.sizes / anchors[:, 3:6]).log()], dim=1)
        # The sine ignores an error of 180°, which the direction classifier resolves.
        yaw_errors = (outputs[:, 6] + anchors[:, 6] - matched.yaws).sin()
        errors = torch.cat([outputs[:, :6] - targets, yaw_errors[:, None]], dim=1)
        direction_targets = ((matched.yaws - _DIRECTION_OFFSET) % (2 * math.pi) >= math.pi).float()
        is_counted = gt_indices >= -1
        terms = {
            "label": sigmoid_focal_loss(predictions.logits, is_positive.float()) * is_counted,
            "box": functional.smooth_l1_loss(
                errors, torch.zeros_like(errors), reduction="sum", beta=1 / 9
            ),
            "direction": functional.binary_cross_entropy_with_logits(
                outputs[:, 7], direction_targets, reduction="sum"
            ),
        }
        return {f"{k}_loss": self.weights[k] * term.sum() / count for k, term in terms.items()}

    def decode(self, predictions: Anchors) -> Candidates:
        scores, rows = predictions.logits.flatten().topk(
            min(_PRE_NMS_TOP_K, predictions.logits.numel())
        )
        indices = torch.stack(torch.unravel_index(rows, predictions.logits.shape), dim=1)
        anchors, outputs = self._regress(predictions, indices)
        centers = anchors[:, :3] + outputs[:, :3] * _offset_units(anchors)
        sizes = anchors[:, 3:6] * outputs[:, 3:6].clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
        yaws = (anchors[:, 6:] + outputs[:, 6:7] - _DIRECTION_OFFSET) % math.pi + _DIRECTION_OFFSET
        yaws = (yaws + math.pi * (outputs[:, 7:] > 0)) * (not self.aligned)
        labels, scores = indices[:, 2] // 2, scores.sigmoid()
        boxes = Boxes(torch.cat([centers, sizes, yaws], dim=1), labels, scores)
        return Candidates(boxes, functional.one_hot(labels, self.num_classes) * scores[:, None])


def _overlap_lengths(grid: Tensor, sides: Tensor, centers: Tensor, lengths: Tensor) -> Tensor:
    """`[cells, anchors, boxes]`: how far each anchor and each box overlap along one axis."""
    apart = (grid[:, None, None] - centers).abs()
    overlaps = (sides[:, None] + lengths) / 2 - apart
    return overlaps.minimum(sides[:, None].minimum(lengths)).clamp(min=0)


def _offset_units(anchors: Tensor) -> Tensor:
    """`[K, 3]`: centre offsets are regressed in units of an anchor's diagonal and height."""
    diagonals = anchors[:, 3].hypot(anchors[:, 4])
    return torch.stack([diagonals, diagonals, anchors[:, 5]], dim=1)
