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
from .boxes import BoxHead, Candidates, voxel_level, with_given

_WEIGHTS = {"label": 1.0, "box": 2.0, "direction": 0.2}
_PRIOR = 0.01  # an anchor's score before training
_DIRECTION_OFFSET = math.pi / 4  # so that the usual headings lie far from the two bins' border
_MOST_CANDIDATES = 4096
_LARGEST_LOG_RATIO = 5.0


class Anchors(NamedTuple):
    """Anchors 2k and 2k + 1 of each cell are those of class k."""

    logits: Tensor  # [X, Y, anchors]
    features: Tensor  # [X, Y, width], from which a chosen anchor's box follows
    xs: Tensor
    ys: Tensor


@MODELS.register_module()
class AnchorHead(BoxHead):
    """On a bird's-eye map, each class has its mean box in every cell, lengthwise and crosswise.

    Args:
        stride: A cell's width in voxels.
        slices, column_width, widths, depths, out_width: See `BirdsEyeNeck`.
        matching: An anchor stands for a box from this IoU on, and for none below that less 0.15.
            One number, or one for each class. A box's best anchor always stands for it.
        weights: Of the losses: `label`, `box` and `direction`.
        norm_momentum: Of the neck's batch normalisation.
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
        limits = torch.tensor(matching).float().flatten()
        if len(limits) not in (1, len(sizes)):
            raise PcsslError(
                f"model.head.matching has {len(limits)} numbers, for {len(sizes)} classes. Give "
                "one, or one for each."
            )
        self.level, self.cell = level, stride * voxel[0]
        self.weights = with_given(_WEIGHTS, weights, "weights")
        cell, pooled_width = [stride * side for side in voxel], in_width * (stride > 2**level)
        self.neck = BirdsEyeNeck(
            in_width, cell, slices, pooled_width, column_width, widths, depths, out_width
        )
        for layer in self.neck.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.momentum = norm_momentum
        shapes = [
            shape
            for length, width, height in sizes
            for shape in (
                (length, width, height, 0),
                (width, length, height, 0)
                if self.aligned
                else (length, width, height, math.pi / 2),
            )
        ]
        self.register_buffer("shapes", torch.tensor(shapes).float(), persistent=False)
        self.register_buffer("matching", limits.expand(len(sizes)).clone(), persistent=False)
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

    def _chosen(self, answers: Anchors, places: Tensor) -> tuple[Tensor, Tensor]:
        """For `[K, 3]` places in the logits: the `[K, 7]` anchors and their `[K, 8]` outputs."""
        x, y, kinds = places.T
        features = answers.features.flatten(0, 1).index_select(0, x * len(answers.ys) + y)
        outputs = self.fitting(features).float().unflatten(1, (-1, 8))
        centers = torch.stack([answers.xs[x], answers.ys[y], self.shapes[kinds, 2] / 2], dim=1)
        anchors = torch.cat([centers, self.shapes[kinds]], dim=1)
        return anchors, outputs.take_along_dim(kinds[:, None, None], dim=1)[:, 0]

    def assign(self, xs: Tensor, ys: Tensor, truth: Boxes) -> Tensor:
        """`[X, Y, anchors]`: the row of each one's box, -1 for none, or -2 if it does not count.

        The IoU is that of the outlines, each turned to its nearest axis and at least a cell wide.
        """
        owners = truth.labels.new_full((len(xs), len(ys), len(self.shapes)), -1)
        own, usual = self._outlines(truth.values[:, 3:]), self._outlines(self.shapes)
        for label in truth.labels.unique().tolist():
            rows, kinds = (truth.labels == label).nonzero()[:, 0], slice(2 * label, 2 * label + 2)
            along_x, along_y = (
                _shared(grid, usual[kinds, axis], truth.centers[rows, axis], own[rows, axis])
                for axis, grid in enumerate((xs, ys))
            )
            shared = along_x[:, None] * along_y  # [X, Y, 2, boxes]
            ious = shared / (usual[kinds].prod(dim=1)[:, None] + own[rows].prod(dim=1) - shared)
            best, nearest = ious.max(dim=3)
            is_best, forced = (ious > (1 - 1e-4) * ious.flatten(0, 2).amax(dim=0)).max(dim=3)
            limit = self.matching[label]
            chosen = rows[nearest].where(best >= limit, -1 - (best >= limit - 0.15).long())
            owners[..., kinds] = rows[forced].where(is_best, chosen)
        return owners

    def _outlines(self, shapes: Tensor) -> Tensor:
        is_crosswise = shapes[:, 3:].sin().abs() > shapes[:, 3:].cos().abs()
        return shapes[:, :2].flip(1).where(is_crosswise, shapes[:, :2]).clamp(min=self.cell)

    def losses(self, answers: Anchors, truth: Boxes) -> dict[str, Tensor]:
        from torchvision.ops import sigmoid_focal_loss

        owners = self.assign(answers.xs, answers.ys, truth)
        is_object = owners >= 0
        anchors, outputs = self._chosen(answers, is_object.nonzero())
        own, count = truth[owners[is_object]], max(1, len(anchors))
        shifts = (own.centers - anchors[:, :3]) / _units(anchors)
        wanted = torch.cat([shifts, (own.sizes / anchors[:, 3:6]).log()], dim=1)
        # The sine is blind to half a turn, which is left to the direction.
        turns = (outputs[:, 6] + anchors[:, 6] - own.yaws).sin()
        errors = torch.cat([outputs[:, :6] - wanted, turns[:, None]], dim=1)
        backwards = ((own.yaws - _DIRECTION_OFFSET) % (2 * math.pi) >= math.pi).float()
        terms = {
            "label": sigmoid_focal_loss(answers.logits, is_object.float()) * (owners >= -1),
            "box": functional.smooth_l1_loss(
                errors, torch.zeros_like(errors), reduction="sum", beta=1 / 9
            ),
            "direction": functional.binary_cross_entropy_with_logits(
                outputs[:, 7], backwards, reduction="sum"
            ),
        }
        return {f"{k}_loss": self.weights[k] * term.sum() / count for k, term in terms.items()}

    def decode(self, answers: Anchors) -> Candidates:
        scores, rows = answers.logits.flatten().topk(min(_MOST_CANDIDATES, answers.logits.numel()))
        places = torch.stack(torch.unravel_index(rows, answers.logits.shape), dim=1)
        anchors, outputs = self._chosen(answers, places)
        centers = anchors[:, :3] + outputs[:, :3] * _units(anchors)
        sizes = (
            anchors[:, 3:6] * outputs[:, 3:6].clamp(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO).exp()
        )
        yaws = (anchors[:, 6:] + outputs[:, 6:7] - _DIRECTION_OFFSET) % math.pi + _DIRECTION_OFFSET
        yaws = (yaws + math.pi * (outputs[:, 7:] > 0)) * (not self.aligned)
        boxes = Boxes(torch.cat([centers, sizes, yaws], dim=1), places[:, 2] // 2, scores.sigmoid())
        chances = functional.one_hot(boxes.labels, self.num_classes) * scores.sigmoid()[:, None]
        return Candidates(boxes, chances)


def _shared(grid: Tensor, sides: Tensor, centers: Tensor, lengths: Tensor) -> Tensor:
    """`[cells, anchors, boxes]`: the length that they share along one axis."""
    apart = (grid[:, None, None] - centers).abs()
    shared = (sides[:, None] + lengths) / 2 - apart
    return shared.minimum(sides[:, None].minimum(lengths)).clamp(min=0)


def _units(anchors: Tensor) -> Tensor:
    diagonals = anchors[:, 3].hypot(anchors[:, 4])
    return torch.stack([diagonals, diagonals, anchors[:, 5]], dim=1)
