"""The map of a segmentation's errors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize

from pcssl.evaluation.metrics.error_maps import decode_raster
from pcssl.registry import PANELS

from .base import Panel, RunView, StageView
from .figures import is_sparse, map_figure, short_title

_ERRORS = LinearSegmentedColormap.from_list("errors", ["#4393c3", "#fdd870", "#d7191c"])


@PANELS.register_module()
def error_map(run: RunView, stage: StageView) -> Panel | None:
    if not (maps := stage.details.get("error_maps")):
        return None
    figure = map_figure([len(scene["errors"]) / len(scene["errors"][0]) for scene in maps])
    for axes, scene in zip(figure.axes, maps, strict=True):
        _draw_errors(axes, scene)
    figure.colorbar(
        ScalarMappable(Normalize(0, 100), _ERRORS),
        ax=figure.axes,
        label="percent of the labelled points that are wrong",
        location="bottom",
        shrink=0.4,
        aspect=30,
        pad=0.02,
    )
    total = len(run.dataset)
    shown = "The scored scenes" if len(maps) == total else f"{len(maps)} of {total} scored scenes"
    caption = (
        f"{shown} from above. Blue is right and red is wrong. Grey has no labels, and is darker "
        "where it is higher. Where labels are few, a dot is right and a cross is wrong."
    )
    return Panel("Map of errors", caption, figure)


def _draw_errors(axes: Axes, scene: Mapping[str, Any]) -> None:
    heights, errors = decode_raster(scene["heights"]), decode_raster(scene["errors"])
    cell = scene["cell"]
    extent = (0, cell * errors.shape[1], 0, cell * errors.shape[0])
    raster: dict[str, Any] = {"origin": "lower", "extent": extent, "interpolation": "nearest"}
    axes.imshow(heights, cmap="Greys", vmin=-0.4, vmax=1.8, **raster)
    if is_sparse(np.isfinite(errors), heights):
        for mask, marker, size in ((errors < 0.1, "o", 18), (errors >= 0.1, "X", 42)):
            y, x = cell * (np.argwhere(mask).T + 0.5)
            colors = _ERRORS(errors[mask])
            axes.scatter(x, y, size, colors, marker=marker, edgecolors="white", linewidths=0.4)
    else:
        axes.imshow(errors, cmap=_ERRORS, vmin=0, vmax=1, **raster)
    name = short_title(scene["scene"])
    axes.set_title(f"{name}\n{scene['wrong']:,} of {scene['labelled']:,} points wrong", fontsize=8)
