"""Boxes drawn over points."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from pcssl import ops
from pcssl.datasets.transforms.windows import usual_bounds
from pcssl.runtime.files import encoded
from pcssl.structures import Boxes

TRUE, PREDICTED, EMPTY = "#00963c", "#e6550d", "#d6009e"
_EDGES = [(corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit]
_MOST_DRAWN, _MOST_NAMED = 40_000, 40
_WIDEST = 60  # the part of a scan that is drawn, in lengths of a usual box


def draw_boxes(
    axes: Any,
    points: np.ndarray,
    groups: Sequence[tuple[Boxes, str, Sequence[str]]],
    elevation: float = 90.0,
    dot: float = 0.3,
) -> None:
    """Seen from so many degrees above -y. A group is boxes, their colour and their captions."""
    rise = np.radians(elevation)
    onto = np.array([[1, 0], [0, np.sin(rise)], [0, np.cos(rise)]])
    points = points[:: 1 + len(points) // _MOST_DRAWN]
    if len(points):
        points, (low, high) = points[points[:, 2].argsort()], usual_bounds(points[:, 2])
        shades = {"cmap": "bone_r", "vmin": low - 0.4 * (high - low), "vmax": high}
        axes.scatter(*(points @ onto).T, dot, points[:, 2], linewidths=0, **shades)
    for number, (boxes, color, captions) in enumerate(groups):
        corners = boxes.corners().numpy() @ onto
        ahead = np.stack([corners[:, 1::2].mean(axis=1), corners[:, 5::2].mean(axis=1)], axis=1)
        lines = [*corners[:, _EDGES].reshape(-1, 2, 2), *ahead]
        axes.add_collection(LineCollection(lines, colors=color, linewidths=0.8))
        for box, caption in zip(corners[:_MOST_NAMED], captions, strict=False):
            y, side = (box[:, 1].min(), "top") if number else (box[:, 1].max(), "bottom")
            style = {"color": color, "fontsize": 7, "ha": "center", "va": side, "clip_on": True}
            axes.text(box[:, 0].mean(), y, encoded(caption).decode(), **style)
    axes.autoscale()
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xticks=[], yticks=[])


def scene_figure(count: int) -> Figure:
    """An empty figure with one row for each scene, which `draw_scene` fills."""
    figure = Figure(figsize=(10.4, 4.6 * count + 0.3), layout="constrained")
    figure.subplots(count, 2, squeeze=False)
    return figure


def draw_scene(
    figure: Figure,
    row: int,
    name: str,
    points: np.ndarray,
    groups: Sequence[tuple[Boxes, str, Sequence[str]]],
) -> None:
    """Draw a scene from above and at a slant. A large one is cut to the area of its first box."""
    every = Boxes.join([boxes for boxes, _, _ in groups])
    low, high = usual_bounds(points)
    center, reach = (low + high) / 2, float((high - low)[:2].max()) * 0.6
    if len(every):
        widest = _WIDEST / 2 * float(every.sizes.amax(dim=1).median())
        first = every.centers[0].numpy()
        # A box far from all points is a fault that the picture should show.
        farthest = float((every.centers - torch.from_numpy(center))[:, :2].abs().max())
        center, reach = (first, widest) if reach > widest else (center, max(reach, farthest))
    shown = []
    for boxes, color, captions in groups:
        boxes = boxes.shifted(-center)
        rows = (boxes.centers[:, :2].abs().amax(dim=1) <= reach * 1.001).nonzero()[:, 0].tolist()
        shown.append((boxes[rows], color, [captions[row] for row in rows]))
    points = points[(np.abs(points - center) <= reach).all(axis=1)] - center
    above, slanted = figure.axes[2 * row : 2 * row + 2]
    draw_boxes(above, points, shown, dot=0.8)
    draw_boxes(slanted, points, [(boxes, color, ()) for boxes, color, _ in shown], 30, dot=0.8)
    above.set_ylabel(encoded(name).decode()[-50:])


class CloseUp(NamedTuple):
    """One box with the points around it, both turned and moved so that it lies along x at 0."""

    points: np.ndarray
    box: Boxes
    name: str
    inside: int

    @classmethod
    def of(cls, points: np.ndarray, box: Boxes, name: str, count: int) -> "CloseUp":
        margin = 0.4 * float(box.sizes.max())
        (rows,) = ops.rows_in_boxes(torch.from_numpy(points), box.values, margin)
        near = points[rows.numpy()[:: 1 + len(rows) // _MOST_DRAWN]] - box.centers.numpy()
        level = box.changed(0 * box.centers, yaws=0 * box.yaws)
        return cls(near @ box.axes()[0].numpy().T, level, name, count)


def close_ups(boxes: Sequence[CloseUp], columns: int = 6) -> Figure:
    rows = -(-len(boxes) // columns)
    figure = Figure(figsize=(10.4, 3.1 * rows), layout="constrained")
    for number, (points, box, name, count) in enumerate(boxes):
        first = number // columns * 2 * columns + number % columns + 1
        above, beside = (figure.add_subplot(2 * rows, columns, first + n) for n in (0, columns))
        group = [(box, TRUE if count else EMPTY, ())]
        dot = float(np.clip(1500 / max(1, len(points)), 0.5, 5))
        # Only what lies in line with the box, or a wall behind it would fill the picture.
        for axes, elevation, axis in ((above, 90, 2), (beside, 0, 1)):
            in_line = np.abs(points[:, axis]) <= float(box.sizes[0, axis]) * 0.6
            draw_boxes(axes, points[in_line], group, elevation, dot)
        above.set_title(f"{encoded(name).decode()[:18]}: {count:,}", fontsize=8)
    return figure
