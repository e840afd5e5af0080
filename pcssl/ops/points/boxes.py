"""Overlaps of upright boxes, and the points in them. A box is a row of `Boxes.values`."""

import torch
from torch import Tensor

from pcssl.runtime.devices import send

_PAIRS_AT_ONCE = 2**22
_CANDIDATES_AT_ONCE = 256


def box_iou(first: Tensor, second: Tensor, bev: bool = False) -> Tensor:
    """`[N, M]`: the intersection over union of each of `[N, 7]` with each of `[M, 7]`.

    Args:
        bev: Compare the footprints (bird's-eye view) instead of the volumes.
    """
    blocks, reach = [], second[:, 3:5].norm(dim=1) / 2
    for block in first.split(max(1, _PAIRS_AT_ONCE // max(1, len(second)))):
        distances = (block[:, None, 0] - second[:, 0]).hypot(block[:, None, 1] - second[:, 1])
        rows, columns = (distances < block[:, 3:5].norm(dim=1)[:, None] / 2 + reach).nonzero().T
        shared, union = _shared_and_union(block[rows], second[columns], bev)
        blocks.append(torch.zeros_like(distances).index_put((rows, columns), shared / union))
    return torch.cat(blocks)


def box_giou(first: Tensor, second: Tensor) -> Tensor:
    """The generalised IoU of `[..., 7]` boxes that broadcast, from -1 to 1 and differentiable.

    The enclosing box lies along one of the two: whichever makes it smaller.
    """
    first, second = torch.broadcast_tensors(first, second)
    shared, union = _shared_and_union(first, second, bev=False)
    (low, high), (other_low, other_high) = _heights(first, first), _heights(second, first)
    area = _enclosing_area(first, second).minimum(_enclosing_area(second, first))
    enclosing = area * (high.maximum(other_high) - low.minimum(other_low))
    return shared / union - 1 + union / enclosing.maximum(union)


def box_nms(
    boxes: Tensor, scores: Tensor, threshold: float, groups: Tensor | None = None, bev: bool = False
) -> Tensor:
    """Non-maximum suppression: the indices of the kept boxes, highest score first.

    Args:
        threshold: A kept box suppresses lower-scoring ones whose IoU with it is above this.
        groups: `[N]` numbers, such as classes. Boxes suppress only those of their own group.
        bev: Compare the footprints (bird's-eye view) instead of the volumes.
    """

    def clashes(rows: Tensor, others: Tensor) -> Tensor:
        over = box_iou(boxes[rows], boxes[others], bev) > threshold
        return over if groups is None else over & (groups[rows, None] == groups[others])

    order = scores.argsort(descending=True, stable=True)
    kept = order[:0]
    for rows in order.split(_CANDIDATES_AT_ONCE):
        rows = rows[~clashes(rows, kept).any(dim=1)]
        drops = clashes(rows, rows).triu(1).cpu().numpy()
        for index, suppressed in enumerate(drops):
            if drops[:index, index].any():
                suppressed[:] = False  # a dropped box drops no other
        kept = torch.cat([kept, rows[send(~drops.any(axis=0), rows.device)]])
    return kept


def points_in_boxes(points: Tensor, boxes: Tensor, margin: float = 0.0) -> Tensor:
    """`[N, K]`, true where one of `[N, 3]` lies in one of `[K, 7]`, or within `margin` outside."""
    x, y, z = (points[:, None, axis] - boxes[:, axis] for axis in range(3))
    cos, sin, (length, width, height) = boxes[:, 6].cos(), boxes[:, 6].sin(), boxes[:, 3:6].T / 2
    return (
        ((x * cos + y * sin).abs() <= length + margin)
        & ((y * cos - x * sin).abs() <= width + margin)
        & (z.abs() <= height + margin)
    )


def rows_in_boxes(points: Tensor, boxes: Tensor, margin: float = 0.0) -> list[Tensor]:
    """The indices of the points in each box, without the `[N, K]` mask of `points_in_boxes`."""
    along, order = points[:, 0].sort()
    reach = (boxes[:, 3:5] / 2 + margin).sum(dim=1)
    firsts = torch.searchsorted(along, boxes[:, 0] - reach).tolist()
    ends = torch.searchsorted(along, boxes[:, 0] + reach, right=True).tolist()
    near = (order[first:end] for first, end in zip(firsts, ends, strict=True))
    return [
        rows[points_in_boxes(points.index_select(0, rows), box[None], margin)[:, 0]]
        for rows, box in zip(near, boxes, strict=True)
    ]


def _shared_and_union(first: Tensor, second: Tensor, bev: bool) -> tuple[Tensor, Tensor]:
    sides = slice(3, 5 if bev else 6)
    volume, other_volume = first[..., sides].prod(dim=-1), second[..., sides].prod(dim=-1)
    overlap = _shared_area(first, second)
    if not bev:
        (low, high), (other_low, other_high) = _heights(first, first), _heights(second, first)
        overlap = overlap * (high.minimum(other_high) - low.maximum(other_low)).clamp(min=0)
    return overlap, (volume + other_volume - overlap).clamp(min=torch.finfo(overlap.dtype).tiny)


def _heights(boxes: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
    middle = boxes[..., 2] - origin[..., 2]
    return middle - boxes[..., 5] / 2, middle + boxes[..., 5] / 2


def _outline(boxes: Tensor, frame: Tensor) -> Tensor:
    """`[..., 4, 2]`: the corners, anticlockwise, along the length and width of the `frame` box."""
    x, y = (boxes[..., :2] - frame[..., :2]).split(1, dim=-1)
    ends = send([[0.5, -0.5, -0.5, 0.5], [0.5, 0.5, -0.5, -0.5]], boxes.device, boxes.dtype)
    turn = boxes[..., 6:] - frame[..., 6:]
    corners = _turned(boxes[..., 3:4] * ends[0], boxes[..., 4:5] * ends[1], turn)
    return _turned(x, y, -frame[..., 6:]) + corners


def _turned(x: Tensor, y: Tensor, angle: Tensor) -> Tensor:
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([x * cos - y * sin, x * sin + y * cos], dim=-1)


def _shared_area(first: Tensor, second: Tensor) -> Tensor:
    """The intersection area of two footprints, by clamping the second's outline into the first.

    Clamping bends an edge only where it crosses the line of one of the first's sides. An extra
    vertex does no harm, so touching and parallel edges need no special case.
    """
    starts, half = _outline(second, first), first[..., None, 3:5] / 2
    edges = starts.roll(-1, dims=-2) - starts
    crosses = edges.abs() > torch.finfo(edges.dtype).eps * half
    bends = [crosses * (side - starts) / edges.where(crosses, 1) for side in (-half, half)]
    shares = torch.cat([torch.zeros_like(starts[..., :1]), *bends], dim=-1).clamp(0, 1)
    path = starts[..., None, :] + shares.sort(dim=-1).values[..., None] * edges[..., None, :]
    x, y = path.flatten(-3, -2).maximum(-half).minimum(half).unbind(dim=-1)
    return ((x + x.roll(-1, dims=-1)) * (y.roll(-1, dims=-1) - y)).sum(dim=-1).clamp(min=0) / 2


def _enclosing_area(first: Tensor, second: Tensor) -> Tensor:
    corners, half = _outline(second, first), first[..., 3:5] / 2
    return (corners.amax(dim=-2).maximum(half) - corners.amin(dim=-2).minimum(-half)).prod(dim=-1)
