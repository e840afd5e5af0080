"""Update boxes when their points are cropped or displaced."""

import torch
from torch import Tensor

from pcssl import ops
from pcssl.structures import Boxes


def members(boxes: Boxes, points: Tensor) -> list[Tensor]:
    """The indices of the points in each box, with a small margin for rounding errors."""
    margin = 1e-4 * float(boxes.sizes.mean()) if len(boxes) else 0.0
    return ops.rows_in_boxes(points, boxes.values, margin)


def counts_in(boxes: Boxes, points: Tensor) -> Tensor:
    return boxes.labels.new_tensor([len(rows) for rows in members(boxes, points)])


def surviving(boxes: Boxes, points: Tensor, kept: Tensor, share: float = 0.25) -> Boxes:
    """The boxes that keep more than `share` of their points under the `[N]` mask `kept`."""
    inside = members(boxes, points)
    return boxes[[k for k, rows in enumerate(inside) if kept[rows].sum() > share * len(rows)]]


def following(boxes: Boxes, before: Tensor, after: Tensor) -> Boxes:
    """Refit boxes to displaced points: each face moves with the box's outermost point."""
    values = boxes.values.clone()
    for box, axes, rows in zip(values, boxes.axes(), members(boxes, before), strict=True):
        if len(rows):
            both = torch.stack([before[rows], after[rows]])
            along = ((both - box[:3])[:, :, None] * axes).sum(dim=3)
            low, high = (ends[1] - ends[0] for ends in along.aminmax(dim=1))
            box[:3] += ((low + high)[:, None] / 2 * axes).sum(dim=0)
            box[3:6] = (box[3:6] + high - low).maximum(box[3:6] / 2)
    return Boxes(values, boxes.labels)
