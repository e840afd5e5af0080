"""3DETR's head (Misra et al., 2021)."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pcssl import ops
from pcssl.errors import PcsslError, require_positive, require_share
from pcssl.models.backbones import Backbone
from pcssl.models.initialization import init_linear_layers
from pcssl.models.layers import MLP
from pcssl.ops.points.neighbors import gather
from pcssl.registry import MODELS
from pcssl.runtime.devices import send
from pcssl.structures import BackboneOutput, Boxes, PointBatch

from .boxes import BoxHead, Candidates, Headings, farthest, voxel_level, with_given

# The paper's for ScanNet.
_COSTS = {"label": 1.0, "giou": 2.0, "center": 0.0, "objectness": 0.0}
_WEIGHTS = {"label": 1.0, "giou": 1.0, "center": 5.0, "size": 1.0, "bin": 0.1, "residual": 0.5}
_LEAST_EXTENT = 0.1
_TOKENS_OF_VOXELS = 1024


class Queries(NamedTuple):
    """With a first axis for the decoder's layers."""

    classes: Tensor  # [L, Q, classes + 1], of which the last is the background
    boxes: Tensor  # [L, Q, 7]
    headings: Tensor  # [L, Q, 2 × bins]
    extent: Tensor  # [3], of the scene


class _DecoderLayer(nn.Module):
    def __init__(self, width: int, num_heads: int, dropout: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.among, self.across = (
            nn.MultiheadAttention(width, num_heads, dropout, batch_first=True) for _ in range(2)
        )
        self.mlp = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, queries: Tensor, places: Tensor, keys: Tensor, tokens: Tensor) -> Tensor:
        own = self.norms[0](queries)
        found = self.among(own + places, own + places, own, need_weights=False)[0]
        queries = queries + self.dropout(found)
        found = self.across(self.norms[1](queries) + places, keys, tokens, need_weights=False)[0]
        queries = queries + self.dropout(found)
        return queries + self.dropout(self.mlp(self.norms[2](queries)))


@MODELS.register_module()
class QueryHead(BoxHead):
    """A Transformer decoder, each of whose queries stands at a token and gives a box or none.

    Args:
        dropout, head_dropout: In the decoder, and in the layers that give the boxes.
        reach: How far a centre may lie from its query along each axis, in the data's unit.
        from_tokens: A query starts from its token's features, and not from 0. That is not in the
            paper, and makes short trainings possible.
        costs: Of the matching: `label`, `giou`, `center` and `objectness`.
        weights: Of the losses: `label`, `giou`, `center`, `size`, and the heading's `bin` and
            `residual`.
        background: The weight of a query without a box in the loss of the classes.
        projection_depth: The layers between the backbone and the decoder. 3DETR-m has two.
        block_init: As `PointNet`'s `init`, for the decoder's layers.
    """

    frequencies: Tensor

    def __init__(
        self,
        in_width: int,
        level: int | None,
        width: int = 256,
        depth: int = 8,
        num_heads: int = 4,
        num_queries: int = 256,
        heading_bins: int = 12,
        dropout: float = 0.1,
        head_dropout: float = 0.3,
        reach: float = 0.5,
        from_tokens: bool = False,
        costs: Mapping[str, float] | None = None,
        weights: Mapping[str, float] | None = None,
        background: float = 0.25,
        projection_depth: int = 3,
        block_init: str | None = None,
        **inherited: Any,
    ) -> None:
        super().__init__(**inherited)
        require_positive(depth=depth, num_heads=num_heads, num_queries=num_queries, reach=reach)
        require_positive(background=background, projection_depth=projection_depth)
        require_share(dropout=dropout)
        if width % math.lcm(2, num_heads):
            raise PcsslError(f"model.head.width must be even and a multiple of {num_heads} heads.")
        self.costs = with_given(_COSTS, costs, "costs")
        self.weights = with_given(_WEIGHTS, weights, "weights")
        self.level, self.num_queries, self.from_tokens = level, num_queries, from_tokens
        self.reach, self.background = reach, background
        self.headings = Headings(1 if self.aligned else heading_bins)

        self.register_buffer("frequencies", torch.randn(3, width // 2))
        self.project = MLP((in_width, *[width] * projection_depth), bias=False)
        self.place = MLP((width,) * 3, norm=False)
        self.layers = nn.ModuleList(_DecoderLayer(width, num_heads, dropout) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        bins = self.headings.bins
        self.outputs = nn.ModuleList(
            nn.Sequential(
                MLP((width,) * 3, bias=False, dropout=head_dropout), nn.Linear(width, out)
            )
            for out in (self.num_classes + 1, 3, 3, 2 * bins)
        )
        init_linear_layers(self.layers, block_init)

    @classmethod
    def sizes_for(cls, backbone: Backbone) -> dict[str, Any]:
        level = voxel_level(backbone)
        return {"in_width": backbone.level_widths[-1 if level is None else level], "level": level}

    def forward(self, batch: PointBatch, output: BackboneOutput) -> Sequence[Queries]:
        if self.level is not None:
            centers, tokens = farthest(output.levels[self.level], _TOKENS_OF_VOXELS)
        else:
            centers, tokens = output.levels[-1].dense_coords(), output.levels[-1].dense()
        low, high = (
            torch.segment_reduce(batch.coords, end, offsets=batch.offsets) for end in ("min", "max")
        )
        extent = (high - low).clamp(min=_LEAST_EXTENT)
        shares = (centers - low[:, None]) / extent[:, None]
        angles = 2 * math.pi * (shares[..., None] * self.frequencies).sum(dim=2)
        codes, tokens = torch.cat([angles.sin(), angles.cos()], dim=2), self.project(tokens).float()

        chosen = ops.farthest_point_sample(centers, self.num_queries)
        places, keys = self.place(gather(codes, chosen)), tokens + codes
        queries, states = gather(tokens, chosen) * self.from_tokens, []
        for layer in self.layers:
            states.append(queries := layer(queries, places, keys, tokens))
        hidden = self.norm(torch.stack(states, dim=1))
        classes, offsets, sizes, headings = (each(hidden).float() for each in self.outputs)
        parts = [
            gather(centers, chosen)[:, None] + self.reach * (2 * offsets.sigmoid() - 1),
            sizes.sigmoid() * extent[:, None, None],
            self.headings.decode(headings)[..., None],
        ]
        return list(map(Queries, classes, torch.cat(parts, dim=3), headings, extent))

    @torch.no_grad()
    def match(self, answers: Queries, truth: Boxes) -> Tensor:
        """`[3, matches]`: their layers, queries and true boxes, at the least cost in each layer."""
        from scipy.optimize import linear_sum_assignment

        chances, boxes = answers.classes.softmax(dim=2), answers.boxes[:, :, None]
        terms = {
            "label": -chances[..., truth.labels],
            "giou": -ops.box_giou(boxes, truth.values),
            "center": ((boxes[..., :3] - truth.centers) / answers.extent).abs().sum(dim=3),
            "objectness": chances[..., -1:] - 1,
        }
        costs: Any = sum(weight * terms[name] for name, weight in self.costs.items())
        matches = [
            (layer, *pair)
            for layer, own in enumerate(costs.nan_to_num(0, 0, 0).cpu().numpy())
            for pair in zip(*linear_sum_assignment(own), strict=True)
        ]
        return send(matches, chances.device, torch.long).view(-1, 3).T

    def losses(self, answers: Queries, truth: Boxes) -> dict[str, Tensor]:
        """Summed over the layers."""
        layers, queries, owners = self.match(answers, truth)
        own, boxes = truth[owners], answers.boxes[layers, queries]
        labels = owners.new_full(answers.classes.shape[:2], self.num_classes)
        labels[layers, queries] = own.labels
        weights = send([1.0] * self.num_classes + [self.background], labels.device)
        errors = (boxes - own.values)[:, :6].abs() / answers.extent.repeat(2)
        bins, residuals = self.headings.losses(answers.headings[layers, queries], own.yaws)
        sums = {
            "giou": (1 - ops.box_giou(boxes, own.values)).sum(),
            "center": errors[:, :3].sum(),
            "size": errors[:, 3:].sum(),
            "bin": bins,
            "residual": residuals,
        }
        losses = {name: total / max(1, len(truth)) for name, total in sums.items()}
        losses["label"] = len(labels) * functional.cross_entropy(
            answers.classes.mT, labels, weights
        )
        return {f"{name}_loss": self.weights[name] * value for name, value in losses.items()}

    def decode(self, answers: Queries) -> Candidates:
        chances = answers.classes[-1].softmax(dim=1)
        classes, objectness = chances[:, :-1], 1 - chances[:, -1]
        boxes = Boxes(answers.boxes[-1], classes.argmax(dim=1), objectness)
        return Candidates(boxes, classes * objectness[:, None])
