"""VoteNet's head (Qi et al., 2019)."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import require_positive
from pcssl.models.backbones import Backbone
from pcssl.models.backbones.pointnet2 import Ball
from pcssl.models.initialization import init_linear_layers
from pcssl.models.layers import MLP
from pcssl.ops.points.neighbors import gather
from pcssl.ops.points.packing import squared_distances
from pcssl.registry import MODELS
from pcssl.runtime.devices import send
from pcssl.structures import BackboneOutput, Boxes, PointBatch

from .boxes import BoxHead, Candidates, Headings, farthest, voxel_level, with_given

# The paper's.
_WEIGHTS = {"vote": 10.0, "objectness": 5.0, "center": 10.0, "label": 1.0}
_WEIGHTS |= {"bin": 1.0, "residual": 10.0, "template": 1.0, "size": 10.0}
_CLUSTER_SIZE = 16
_PROPAGATIONS = 2
_OBJECTNESS_WEIGHTS = (0.2, 0.8)
_MARGIN = 0.1  # in radii: seeds lie on a box's faces, and noise or a voxel puts half outside


class Proposals(NamedTuple):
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
    """Seeds vote for their object's centre, and each cluster of votes proposes a box.

    On voxels, the seeds are the `num_seeds` farthest of the last layer. Otherwise they are the
    third level from the last, to which the later ones are propagated.

    Args:
        width, cluster_width: Of the votes' features, and of all that follows them.
        radius: Of a cluster, in the data's unit. One so near to a true centre is an object, and
            one twice as far from all is none.
        around_seeds: Centre the clusters on the votes of the farthest seeds, and not on the
            farthest votes. An object then has several, and a short training learns more.
        weights: Of the losses: `vote`, `objectness`, `center`, `label`, the heading's `bin` and
            `residual`, the `template` of the size, and the `size` relative to that.
        init: As in `PointNet`, for the propagations and the clusters' set abstraction.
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
        self.weights = with_given(_WEIGHTS, weights, "weights")
        self.register_buffer("mean_sizes", torch.tensor(sizes).float(), persistent=False)

        last, *finer = level_widths[::-1][: 1 + _PROPAGATIONS]
        self.propagations = nn.ModuleList(
            MLP((own + (width if index else last), width, width)) for index, own in enumerate(finer)
        )
        self.widen = nn.Identity() if finer else MLP((last, width))
        self.voting = nn.Sequential(MLP((width,) * 3), nn.Linear(width, 3 + width))
        self.cluster = Ball(width, radius, _CLUSTER_SIZE, (cluster_width,) * 3, scaled=True)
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
            return farthest(output.levels[self.level], self.num_seeds)
        last, *finer = output.levels[::-1]
        seeds, features = last.dense_coords(), last.dense()
        for level, layers in zip(finer, self.propagations, strict=False):
            carried = ops.interpolate(level.dense_coords(), seeds, features, squared=False)
            seeds, features = level.dense_coords(), layers(torch.cat([carried, level.dense()], 2))
        return seeds, features

    def forward(self, batch: PointBatch, output: BackboneOutput) -> Sequence[Proposals]:
        seeds, features = self._seeds(output)
        features = self.widen(features)
        changes = self.voting(features).float()
        votes = seeds + changes[..., :3]
        features = functional.normalize(features + changes[..., 3:], dim=2)
        spread = seeds if self.around_seeds else votes
        clusters = gather(votes, ops.farthest_point_sample(spread, self.num_proposals))
        outputs = self.proposing(self.cluster(clusters, votes, features)).float()
        return list(map(Proposals, seeds, votes, clusters, *outputs.split(self.parts, dim=2)))

    def losses(self, answers: Proposals, truth: Boxes) -> dict[str, Tensor]:
        distances = _squared(answers.clusters.detach(), truth.centers).sqrt()
        nearest, owners = functional.pad(distances, (0, 1), value=torch.inf).min(dim=1)
        is_object, is_clear = nearest < self.radius, nearest > 2 * self.radius
        weights = send(_OBJECTNESS_WEIGHTS, nearest.device)
        each = functional.cross_entropy(
            answers.objectness, is_object.long(), weights, reduction="none"
        )
        rows = is_object.nonzero()[:, 0]
        own, count = truth[owners[rows]], max(1, len(rows))

        gaps = _squared(answers.clusters + answers.offsets, truth.centers)
        center = (
            gaps[rows].amin(dim=1).sum() / count + gaps.amin(dim=0).mean() if truth else gaps.sum()
        )
        bins, residuals = self.headings.losses(answers.headings[rows], own.yaws)
        resized = answers.residuals.unflatten(1, (-1, 3))[rows, own.labels]
        wanted = own.sizes / self.mean_sizes[own.labels] - 1
        size = functional.huber_loss(resized, wanted, reduction="sum") / 3
        template, kind = (
            functional.cross_entropy(logits[rows], own.labels, reduction="sum")
            for logits in (answers.templates, answers.classes)
        )
        sums = {
            "bin": bins,
            "residual": residuals,
            "template": template,
            "size": size,
            "label": kind,
        }
        losses = {name: total / count for name, total in sums.items()} | {
            "vote": self._vote_loss(answers, truth),
            "objectness": _mean_where(each, is_object | is_clear),
            "center": center,
        }
        return {f"{name}_loss": self.weights[name] * value for name, value in losses.items()}

    def _vote_loss(self, answers: Proposals, truth: Boxes) -> Tensor:
        """A seed in several boxes may vote for any of them."""
        inside = ops.points_in_boxes(answers.seeds, truth.values, _MARGIN * self.radius)
        errors = (answers.votes[:, None] - truth.centers).abs().sum(dim=2)
        least = functional.pad(errors.where(inside, torch.inf), (0, 1), value=torch.inf).amin(dim=1)
        return _mean_where(least, inside.any(dim=1))

    def decode(self, answers: Proposals) -> Candidates:
        templates = answers.templates.argmax(dim=1)
        residuals = answers.residuals.unflatten(1, (-1, 3)).take_along_dim(
            templates[:, None, None], 1
        )
        sizes = self.mean_sizes[templates] * (1 + residuals[:, 0]).clamp(min=0.01)
        yaws = self.headings.decode(answers.headings)[:, None]
        values = torch.cat([answers.clusters + answers.offsets, sizes, yaws], dim=1)
        objectness, classes = (
            answers.objectness.softmax(dim=1)[:, 1],
            answers.classes.softmax(dim=1),
        )
        boxes = Boxes(values, classes.argmax(dim=1), objectness)
        return Candidates(boxes, classes * objectness[:, None])


def _squared(points: Tensor, centers: Tensor) -> Tensor:
    return squared_distances(points[None], centers[None])[0]


def _mean_where(values: Tensor, mask: Tensor) -> Tensor:
    return values.where(mask, 0).sum() / mask.sum().clamp(min=1)
