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

from .boxes import BoxHead, Candidates, Headings, override_defaults, sample_level, voxel_level

# The paper's matching costs and loss weights for ScanNet.
_COSTS = {"label": 1.0, "giou": 2.0, "center": 0.0, "objectness": 0.0}
_WEIGHTS = {"label": 1.0, "giou": 1.0, "center": 5.0, "size": 1.0, "bin": 0.1, "residual": 0.5}
_MIN_EXTENT = 0.1
_NUM_VOXEL_TOKENS = 1024


class Queries(NamedTuple):
    """One scene's predictions, from each of the decoder's L layers."""

    classes: Tensor  # [L, Q, classes + 1] logits, of which the last is the background
    boxes: Tensor  # [L, Q, 7]
    headings: Tensor  # [L, Q, 2 × bins]
    extent: Tensor  # [3], of the scene


class _DecoderLayer(nn.Module):
    """Self-attention (`among`), cross-attention to the tokens (`across`), and an MLP."""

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

    def forward(self, queries: Tensor, query_pos: Tensor, keys: Tensor, tokens: Tensor) -> Tensor:
        normed = self.norms[0](queries)
        attended = self.among(normed + query_pos, normed + query_pos, normed, need_weights=False)[0]
        queries = queries + self.dropout(attended)
        normed = self.norms[1](queries)
        attended = self.across(normed + query_pos, keys, tokens, need_weights=False)[0]
        queries = queries + self.dropout(attended)
        return queries + self.dropout(self.mlp(self.norms[2](queries)))


@MODELS.register_module()
class QueryHead(BoxHead):
    """3DETR's detection head: a Transformer decoder whose queries each predict a box or none.

    Queries sit at farthest tokens. `frequencies` holds the Fourier positional embedding, and the
    module `place` turns that into a query's embedding.

    Args:
        in_width: Width of the input features. A task takes it from the backbone.
        level: Index of a voxel backbone's level to read, or None. The task sets it.
        width: Width of the decoder.
        depth: Number of decoder layers.
        num_heads: Number of attention heads.
        num_queries: Number of object queries.
        heading_bins: Number of bins into which the yaw is classified.
        dropout: Dropout rate in the decoder.
        head_dropout: Dropout rate in the MLPs that predict the boxes.
        reach: How far a centre may lie from its query along each axis, in the data's unit.
        from_tokens: Start each query from its token's features, not from zero. This is not in the
            paper, and makes short trainings possible.
        costs: Weights of the Hungarian matching's costs: `label`, `giou`, `center` and
            `objectness`.
        weights: Weights of the losses: `label`, `giou`, `center`, `size`, and the heading's `bin`
            and `residual`.
        background: Weight of the background class in the classification loss.
        projection_depth: Number of layers between the backbone and the decoder. 3DETR-m has two.
        block_init: Initialisation of the decoder layers, by the names that `PointNet`'s `init`
            takes.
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
        self.costs = override_defaults(_COSTS, costs, "costs")
        self.weights = override_defaults(_WEIGHTS, weights, "weights")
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
            centers, tokens = sample_level(output.levels[self.level], _NUM_VOXEL_TOKENS)
        else:
            centers, tokens = output.levels[-1].dense_coords(), output.levels[-1].dense()
        low, high = (
            torch.segment_reduce(batch.coords, end, offsets=batch.offsets) for end in ("min", "max")
        )
        extent = (high - low).clamp(min=_MIN_EXTENT)
        normalized = (centers - low[:, None]) / extent[:, None]
        angles = 2 * math.pi * (normalized[..., None] * self.frequencies).sum(dim=2)
        positions = torch.cat([angles.sin(), angles.cos()], dim=2)
        tokens = self.project(tokens).float()

        query_indices = ops.farthest_point_sample(centers, self.num_queries)
        query_pos, keys = self.place(gather(positions, query_indices)), tokens + positions
        queries, states = gather(tokens, query_indices) * self.from_tokens, []
        for layer in self.layers:
            states.append(queries := layer(queries, query_pos, keys, tokens))
        hidden = self.norm(torch.stack(states, dim=1))
        classes, offsets, sizes, headings = (mlp(hidden).float() for mlp in self.outputs)
        parts = [
            gather(centers, query_indices)[:, None] + self.reach * (2 * offsets.sigmoid() - 1),
            sizes.sigmoid() * extent[:, None, None],
            self.headings.decode(headings)[..., None],
        ]
        return list(map(Queries, classes, torch.cat(parts, dim=3), headings, extent))

    @torch.no_grad()
    def match(self, predictions: Queries, gt_boxes: Boxes) -> Tensor:
        """Hungarian matching in each layer. Returns `[3, matches]` layer, query and box indices."""
        probabilities, boxes = predictions.classes.softmax(dim=2), predictions.boxes[:, :, None]
        terms = {
            "label": -probabilities[..., gt_boxes.labels],
            "giou": -ops.box_giou(boxes, gt_boxes.values),
            "center": ((boxes[..., :3] - gt_boxes.centers) / predictions.extent).abs().sum(dim=3),
            "objectness": probabilities[..., -1:] - 1,
        }
        costs: Any = sum(weight * terms[name] for name, weight in self.costs.items())
        has_more_boxes = costs.shape[2] > costs.shape[1]
        partners = ops.linear_assignment(costs if has_more_boxes else costs.mT)
        numbers = (torch.arange(size, device=costs.device) for size in partners.shape)
        layers, rows = torch.meshgrid(*numbers, indexing="ij")
        pairs = (rows, partners) if has_more_boxes else (partners, rows)
        return torch.stack([layers, *pairs]).flatten(1)

    def losses(self, predictions: Queries, gt_boxes: Boxes) -> dict[str, Tensor]:
        """The set-prediction losses, summed over the decoder's layers."""
        layers, queries, gt_indices = self.match(predictions, gt_boxes)
        matched, boxes = gt_boxes[gt_indices], predictions.boxes[layers, queries]
        labels = gt_indices.new_full(predictions.classes.shape[:2], self.num_classes)
        labels[layers, queries] = matched.labels
        weights = send([1.0] * self.num_classes + [self.background], labels.device)
        errors = (boxes - matched.values)[:, :6].abs() / predictions.extent.repeat(2)
        bins, residuals = self.headings.losses(predictions.headings[layers, queries], matched.yaws)
        sums = {
            "giou": (1 - ops.box_giou(boxes, matched.values)).sum(),
            "center": errors[:, :3].sum(),
            "size": errors[:, 3:].sum(),
            "bin": bins,
            "residual": residuals,
        }
        losses = {name: total / max(1, len(gt_boxes)) for name, total in sums.items()}
        label_loss = functional.cross_entropy(
            predictions.classes.flatten(0, 1), labels.flatten(), weights
        )
        losses["label"] = len(labels) * label_loss
        return {f"{name}_loss": self.weights[name] * value for name, value in losses.items()}

    def decode(self, predictions: Queries) -> Candidates:
        probabilities = predictions.classes[-1].softmax(dim=1)
        classes, objectness = probabilities[:, :-1], 1 - probabilities[:, -1]
        boxes = Boxes(predictions.boxes[-1], classes.argmax(dim=1), objectness)
        return Candidates(boxes, classes * objectness[:, None])
