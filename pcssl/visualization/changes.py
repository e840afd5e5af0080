"""Clouds before and after `pcssl process`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure

from pcssl import ops
from pcssl.runtime import spill
from pcssl.runtime.files import encoded
from pcssl.structures import PointCloud

_SIZE, _MOST_POINTS, _IN_SLICE = 440, 300_000, 2000
_CAMERA = ops.Camera.orbit(35, 25)


class Change(NamedTuple):
    """Little enough of one file to keep. Each list is for before and after."""

    titles: list[str]
    pictures: list[np.ndarray]
    slices: list[np.ndarray]  # [points, 2]

    @classmethod
    def of(cls, name: str, before: PointCloud, after: PointCloud, field: str = "") -> "Change":
        """Both in one frame. The later cloud is coloured by `field`: `normal`, or one number."""
        counts, step = (len(before), len(after)), 1 + len(before) // spill.MOST_ROWS
        before, after = (cloud.select(np.arange(0, len(cloud), step)) for cloud in (before, after))
        center = np.quantile(after.points, [0.01, 0.99], axis=0).mean(axis=0)
        distances = np.linalg.norm(after.points - center, axis=1)
        radius = min(distances.max(), 1.5 * np.quantile(distances, 0.98))  # not that of a stray
        clouds = [(cloud.points - center) / (1.1 * radius or 1) for cloud in (before, after)]
        colors = _colors(after.fields[field]) if field else None
        # After resampling, the single points are what there is to see.
        is_solid = 0.9 < len(after) / len(before) <= 1
        pictures = [_draw(clouds[0], None, is_solid), _draw(clouds[1], colors, is_solid)]
        middle = np.median(clouds[0][:, 1])
        reach = np.quantile(abs(clouds[0][:, 1] - middle), min(0.1, _IN_SLICE / len(before)))
        slices = [points[abs(points[:, 1] - middle) <= reach][:, ::2] for points in clouds]
        titles = [f"{encoded(name).decode()[-30:]}\n{counts[0]:,} points"]
        titles.append(f"after\n{counts[1]:,} points" + (f", by {field}" if field else ""))
        return cls(titles, pictures, slices)


def _colors(values: np.ndarray) -> np.ndarray:
    if values.ndim == 2:
        return (values + 1) / 2
    return colormaps["viridis"](values / (np.quantile(values, 0.98) or 1))[:, :3]


def _draw(points: np.ndarray, colors: np.ndarray | None, is_solid: bool) -> np.ndarray:
    rows = np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS]
    paint = None if colors is None else torch.from_numpy(colors[rows])
    radius = None if is_solid else 0.006
    shown = torch.from_numpy(points[rows])[None]
    picture = ops.render(shown, _CAMERA, _SIZE, radius, solid=False, colors=paint)
    return picture[0].permute(1, 2, 0).clamp(0, 1).numpy()


def changes_figure(changes: Sequence[Change]) -> Figure:
    height = 4 * len(changes)
    figure = Figure(figsize=(14, height))
    figure.subplots_adjust(0, 0, 1, 1 - 0.5 / height, wspace=0, hspace=0.15)
    for row, change in zip(figure.subplots(len(changes), 4, squeeze=False), changes, strict=True):
        for axes, title, picture in zip(row, change.titles, change.pictures, strict=False):
            axes.imshow(picture)
            axes.set_title(title)
        for axes, when, points in zip(row[2:], ("before", "after"), change.slices, strict=True):
            axes.scatter(*points.T, s=1.5, linewidths=0, color="black")
            axes.set(title=f"an upright slice, {when}", xlim=(-1, 1), ylim=(-1, 1), aspect=1)
        for axes in row:
            axes.set_axis_off()
    return figure
