"""A grid of samples and their augmented views."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pcssl.runtime.files import encoded
from pcssl.structures import PointBatch

from .box_figures import draw_boxes

_MAX_POINTS = 20_000
_ELEVATION = 35.0  # of the camera, in degrees above -y


def sample_grid(columns: Sequence[tuple[str, PointBatch]], classes: Sequence[str]) -> Figure:
    """A row for each sample. A row has one scale and origin, so scaling and shifts are visible.

    Args:
        columns: Titles with their batches, which all hold the same samples.
        classes: The names of the samples' labels.
    """
    first = columns[0][1]
    figure = Figure(figsize=(2.8 * len(columns), 2.8 * len(first)), layout="constrained")
    grid = figure.subplots(len(first), len(columns), squeeze=False, sharex="row", sharey="row")
    for row, row_axes in enumerate(grid):
        for axes, (title, batch) in zip(row_axes, columns, strict=True):
            _draw_sample(axes, batch.select([row]))
            axes.set_title(f"{title}\n{batch.sizes[row]:,} points", fontsize=8)
        name = PurePath(first.ids[row]).name[-30:]
        if classes and first.labels is not None:
            name += f"\n{classes[int(first.labels[row])]}"
        row_axes[0].set_ylabel(encoded(name).decode())
        (left, right), (bottom, top) = row_axes[0].get_xlim(), row_axes[0].get_ylim()
        half, x, y = max(right - left, top - bottom) / 2, (left + right) / 2, (bottom + top) / 2
        row_axes[0].set(xlim=(x - half, x + half), ylim=(y - half, y + half))
    return figure


def _draw_sample(axes: Any, sample: PointBatch) -> None:
    """In the cloud's colours if it has some, and else coloured by height."""
    points, angle = sample.coords.numpy(), np.radians(_ELEVATION)
    far_to_near = np.argsort(points @ [0, -np.cos(angle), np.sin(angle)])
    rows = far_to_near[:: 1 + len(points) // _MAX_POINTS]
    color = sample.channels.get("color")
    has_color = color is not None and color.shape[1] == 3
    colors = color.numpy().clip(0, 1) if color is not None and has_color else points[:, 2]
    size = float(np.clip(4000 / max(1, len(rows)), 0.6, 5))
    upward = points @ [0, np.sin(angle), np.cos(angle)]
    axes.scatter(points[rows, 0], upward[rows], size, colors[rows], linewidths=0)
    draw_boxes(axes, points[:0], [(boxes, "red", ()) for boxes in sample.boxes], _ELEVATION)
    axes.set_aspect("equal", adjustable="box")
