"""Update boxes when their points are cropped or displaced."""

import torch
from torch import Tensor

from pcssl import ops
from pcssl.runtime.devices import runs_ahead
from pcssl.structures import Boxes


def members(boxes: Boxes, points: Tensor) -> tuple[Tensor, Tensor]:
    """The box and the row of each point that lies in one, with a margin for rounding errors."""
    margin = 1e-4 * boxes.sizes.mean()
    values = boxes.changed(sizes=boxes.sizes + 2 * margin).values
    if runs_ahead(points.device) or not len(boxes):  # all pairs at once, so as to wait only once
        rows, owners = ops.points_in_boxes(points, values).nonzero().T
        return owners, rows
    inside = ops.rows_in_boxes(points, values)
    return torch.repeat_interleave(torch.tensor(list(map(len, inside)))), torch.cat(inside)


def counts_in(boxes: Boxes, points: Tensor) -> Tensor:
    owners, _ = members(boxes, points)
    return torch.zeros_like(boxes.labels).index_add_(0, owners, torch.ones_like(owners))


def surviving(boxes: Boxes, points: Tensor, kept: Tensor, share: float = 0.25) -> Boxes:
    """The boxes that keep more than `share` of their points under the `[N]` mask `kept`."""
    owners, rows = members(boxes, points)
    counted = torch.stack([kept[rows].long(), torch.ones_like(rows)], dim=1)
    after, before = rows.new_zeros(len(boxes), 2).index_add_(0, owners, counted).T
    return boxes[(after > share * before).nonzero()[:, 0]]


def following(boxes: Boxes, before: Tensor, after: Tensor) -> Boxes:
    """Refit boxes to displaced points: each face moves with the box's outermost point."""
    (owners, rows), axes = members(boxes, before), boxes.axes()
    offsets = torch.stack([before[rows], after[rows]]) - boxes.centers[owners]
    along = (offsets[:, :, None] * axes[owners]).sum(dim=3)
    unmoved, places = along.new_zeros(2, len(boxes), 3), owners[:, None].expand_as(along)
    low, high = (
        unmoved.scatter_reduce(1, places, along, end, include_self=False).diff(dim=0)[0]
        for end in ("amin", "amax")
    )
    centers = boxes.centers + ((low + high)[..., None] / 2 * axes).sum(dim=1)
    sizes = (boxes.sizes + high - low).maximum(boxes.sizes / 2)
    return Boxes(boxes.changed(centers, sizes).values, boxes.labels)
