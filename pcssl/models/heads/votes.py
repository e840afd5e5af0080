"""VoteNet's head (Qi et al., 2019)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import require_positive
from pcssl.models.backbones import Backbone
from pcssl.models.backbones.pointnet2 import SetAbstraction
from pcssl.models.initialization import init_linear_layers
from pcssl.models.layers import MLP
from pcssl.ops.points.neighbors import gather
from pcssl.ops.points.packing import squared_distances
from pcssl.registry import MODELS
from pcssl.runtime.devices import send
from pcssl.structures import BackboneOutput, Boxes, PointBatch

from .boxes import BoxHead, Candidates, Headings, override_defaults, sample_level, voxel_level

# The paper's loss weights.
_WEIGHTS = {"vote": 10.0, "objectness": 5.0, "center": 10.0, "label": 1.0}
_WEIGHTS |= {"bin": 1.0, "residual": 10.0, "template": 1.0, "size": 10.0}
_CLUSTER_SIZE = 16
_PROPAGATIONS = 2
_OBJECTNESS_WEIGHTS = (0.2, 0.8)
_MARGIN = 0.1  # in cluster radii. Seeds lie on a box's faces, so noise puts half outside


class Proposals(NamedTuple):
    """One scene's predictions: S seeds with their votes, and P proposals."""

    seeds: Tensor  # [S, 3]
    votes: Tensor  # [S, 3]
    clusters: Tensor  # [P, 3]
    objectness: Tensor  # [P, 2]
    offsets: Tensor  # [P, 3], from the clusters to the centres
    headings: Tensor  # [P, 2 × bins]
    templates: Tensor  # [P, classes]: which class's mean size
    residuals: Tensor  # [P, classes × 3], in units of each of those
    classes: Tensor  # [P, classes]


@MODELS.register_module()
class VoteHead(BoxHead):
    """VoteNet's detection head: seeds vote for object centres, and vote clusters propose boxes.

    On a voxel backbone, the seeds are farthest points of its output level. On any other they are
    the third level from the last, to which the coarser ones are propagated.

    Args:
        level_widths: Widths of the backbone's feature levels. A task sets them.
        level: Index of a voxel backbone's level to read, or None. The task sets it.
        sizes: Mean (length, width, height) of each class. The task takes them from the data.
        width: Width of the seeds' and votes' features.
        cluster_width: Width of the vote aggregation and of the proposal layers.
        num_seeds: Number of seeds that are sampled from a voxel backbone.
        num_proposals: Number of vote clusters, each of which proposes a box.
        radius: Radius of a cluster, in the data's unit. A cluster within it of a true centre is
            positive, and one beyond twice that is negative.
        around_seeds: Choose clusters by farthest point sampling of the seeds, not of the votes. An
            object then gets several, and a short training learns more.
        heading_bins: Number of bins into which the yaw is classified.
        weights: Weights of the losses: `vote`, `objectness`, `center`, `label`, the heading's `bin`
            and `residual`, the size's `template` class, and the `size` residual.
        init: Initialisation of the feature propagation and vote aggregation, by the names that
            `PointNet` takes.
    """

    mean_sizes: Tensor

    def __init__(
        self,
        level_widths: Sequence[int],
        level: int | None,
        sizes: Sequence[Sequence[float]],
        width: int = 256,
        cluster_width: int = 128,
        num_seeds: int = 1024,
        num_proposals: int = 256,
        radius: float = 0.3,
        around_seeds: bool = False,
        heading_bins: int = 12,
        weights: Mapping[str, float] | None = None,
        init: str | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(sizes=sizes, **inherited)
        require_positive(num_seeds=num_seeds, num_proposals=num_proposals)
        self.level, self.num_seeds, self.num_proposals = level, num_seeds, num_proposals
        self.radius, self.headings = radius, Headings(1 if self.aligned else heading_bins)
        self.around_seeds = around_seeds
        self.weights = override_defaults(_WEIGHTS, weights, "weights")
        self.register_buffer("mean_sizes", torch.tensor(sizes).float(), persistent=False)

        last, *finer = level_widths[::-1][: 1 + _PROPAGATIONS]
        self.propagations = nn.ModuleList(
            MLP((skip + (width if index else last), width, width))
            for index, skip in enumerate(finer)
        )
        self.widen = nn.Identity() if finer else MLP((last, width))
        self.voting = nn.Sequential(MLP((width,) * 3), nn.Linear(width, 3 + width))
        self.cluster = SetAbstraction(
            width, radius, _CLUSTER_SIZE, (cluster_width,) * 3, scaled=True
        )
        self.parts = (2, 3, 2 * self.headings.bins, len(sizes), 3 * len(sizes), len(sizes))
        self.proposing = nn.Sequential(
            MLP((cluster_width,) * 3), nn.Linear(cluster_width, sum(self.parts))
        )
        init_linear_layers(self.propagations, init)
        init_linear_layers(self.cluster, init)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        level, widths = voxel_level(backbone), backbone.level_widths
        return {"level_widths": widths if level is None else [widths[level]], "level": level}

    def _seeds(self, output: BackboneOutput) -> tuple[Tensor, Tensor]:
        if self.level is not None:
            return sample_level(output.levels[self.level], self.num_seeds)
        last, *finer = output.levels[::-1]
        seeds, features = last.dense_coords(), last.dense()
        for level, layers in zip(finer, self.propagations, strict=False):
            interpolated = ops.interpolate(level.dense_coords(), seeds, features, squared=False)
            seeds = level.dense_coords()
            features = layers(torch.cat([interpolated, level.dense()], dim=2))
        return seeds, features

    def forward(self, batch: PointBatch, output: BackboneOutput) -> Sequence[Proposals]:
        seeds, features = self._seeds(output)
        features = self.widen(features)
        changes = self.voting(features).float()
        votes = seeds + changes[..., :3]
        features = functional.normalize(features + changes[..., 3:], dim=2)
        sampled_from = seeds if self.around_seeds else votes
        clusters = gather(votes, ops.farthest_point_sample(sampled_from, self.num_proposals))
        outputs = self.proposing(self.cluster(clusters, votes, features)).float()
        return list(map(Proposals, seeds, votes, clusters, *outputs.split(self.parts, dim=2)))

    def losses(self, predictions: Proposals, gt_boxes: Boxes) -> dict[str, Tensor]:
        distances = _squared_distances(predictions.clusters.detach(), gt_boxes.centers).sqrt()
        nearest, gt_indices = functional.pad(distances, (0, 1), value=torch.inf).min(dim=1)
        is_positive, is_negative = nearest < self.radius, nearest > 2 * self.radius
        weights = send(_OBJECTNESS_WEIGHTS, nearest.device)
        objectness = functional.cross_entropy(
            predictions.objectness, is_positive.long(), weights, reduction="none"
        )
        rows = is_positive.nonzero()[:, 0]
        matched, count = gt_boxes[gt_indices[rows]], max(1, len(rows))

        errors = _squared_distances(predictions.clusters + predictions.offsets, gt_boxes.centers)
        if gt_boxes:  # the Chamfer distance between positive proposals and true centres
            center = errors[rows].amin(dim=1).sum() / count + errors.amin(dim=0).mean()
        else:
            center = errors.sum()
        bins, residuals = self.headings.losses(predictions.headings[rows], matched.yaws)
        size_residuals = predictions.residuals.unflatten(1, (-1, 3))[rows, matched.labels]
        size_targets = matched.sizes / self.mean_sizes[matched.labels] - 1
        size = functional.huber_loss(size_residuals, size_targets, reduction="sum") / 3
        template, label = (
            functional.cross_entropy(logits[rows], matched.labels, reduction="sum")
            for logits in (predictions.templates, predictions.classes)
        )
        sums = dict(bin=bins, residual=residuals, template=template, size=size, label=label)
        losses = {name: total / count for name, total in sums.items()} | {
            "vote": self._vote_loss(predictions, gt_boxes),
            "objectness": _masked_mean(objectness, is_positive | is_negative),
            "center": center,
        }
        return {f"{name}_loss": self.weights[name] * value for name, value in losses.items()}

    def _vote_loss(self, predictions: Proposals, gt_boxes: Boxes) -> Tensor:
        """A seed in several boxes may vote for any of them."""
        inside = ops.points_in_boxes(predictions.seeds, gt_boxes.values, _MARGIN * self.radius)
        errors = (predictions.votes[:, None] - gt_boxes.centers).abs().sum(dim=2)
        errors = functional.pad(errors.where(inside, torch.inf), (0, 1), value=torch.inf)
        return _masked_mean(errors.amin(dim=1), inside.any(dim=1))

    def decode(self, predictions: Proposals) -> Candidates:
        templates = predictions.templates.argmax(dim=1)
        residuals = predictions.residuals.unflatten(1, (-1, 3))
        residuals = residuals.take_along_dim(templates[:, None, None], dim=1)
        sizes = self.mean_sizes[templates] * (1 + residuals[:, 0]).clamp(min=0.01)
        yaws = self.headings.decode(predictions.headings)[:, None]
        values = torch.cat([predictions.clusters + predictions.offsets, sizes, yaws], dim=1)
        objectness = predictions.objectness.softmax(dim=1)[:, 1]
        classes = predictions.classes.softmax(dim=1)
        boxes = Boxes(values, classes.argmax(dim=1), objectness)
        return Candidates(boxes, classes * objectness[:, None])


def _squared_distances(points: Tensor, centers: Tensor) -> Tensor:
    return squared_distances(points[None], centers[None])[0]


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return values.where(mask, 0).sum() / mask.sum().clamp(min=1)
