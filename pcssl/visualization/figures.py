"""Drawing helpers that panels share."""

from collections.abc import Sequence

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

from pcssl import ops
from pcssl.structures import PointBatch


def draw_points(batch: PointBatch, size: int = 192, colors: Tensor | None = None) -> Tensor:
    """`[B, 3, size, size]`: the clouds as separate points, by default coloured by height."""
    if colors is None:
        heights = (batch.coords[:, 2].numpy() + 1) / 2
        colors = torch.from_numpy(colormaps["viridis"](heights)[:, :3])
    camera = ops.Camera.orbit(35, 25)
    return ops.render(
        batch.coords, camera, size, radius=0.022, solid=False, colors=colors, offsets=batch.offsets
    )


def picture_grid(
    rows: Sequence[Sequence[Tensor] | Tensor],
    row_names: Sequence[str] = (),
    titles: Sequence[Sequence[str]] = (),
) -> Figure:
    """Rows of `[3, H, W]` pictures, uint8 or from 0 to 1. `titles` caption the first rows."""
    columns = max(len(row) for row in rows)
    figure = Figure(
        figsize=(1.25 * columns + 0.4, 1.3 * len(rows) + 0.15 * len(titles)), layout="constrained"
    )
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for number, row in enumerate(rows):
        for axes in grid[number, len(row) :]:
            axes.set_axis_off()
        for column, picture in enumerate(row):
            axes = grid[number, column]
            axes.imshow(picture.cpu().permute(1, 2, 0).numpy())
            axes.set(xticks=[], yticks=[], frame_on=False)
            if number < len(titles):
                axes.set_title(titles[number][column][-20:], fontsize=8)
        if row_names:
            grid[number, 0].set_ylabel(row_names[number], fontsize=9)
    return figure
