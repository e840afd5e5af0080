"""The map of a segmentation's errors."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from pcssl.evaluation.metrics.error_maps import decode_raster
from pcssl.registry import PANELS
from pcssl.runtime.files import encoded

from .base import Panel, RunView, StageView

_ERRORS = LinearSegmentedColormap.from_list("errors", ["#4393c3", "#fdd870", "#d7191c"])
# A few labelled cells are too small to see, so they become markers.
_MOST_MARKERS, _MARKED_SHARE = 1500, 0.2
_TITLE_LENGTH = 40


@PANELS.register_module()
def error_map(run: RunView, stage: StageView) -> Panel | None:
    if not (maps := stage.details.get("error_maps")):
        return None
    columns = min(len(maps), 2 if len(maps) == 4 else 3)
    rows = math.ceil(len(maps) / columns)
    aspect = np.median([len(scene["errors"]) / len(scene["errors"][0]) for scene in maps])
    height = float(np.clip(aspect * 9.6 / columns, 1, 6.5 if rows == 1 else 4.5))
    figure = Figure(figsize=(10.4, rows * (height + 0.6) + 0.7), layout="constrained")
    for number, scene in enumerate(maps):
        _draw_errors(figure.add_subplot(rows, columns, number + 1), scene)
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
    cell, is_labelled = scene["cell"], np.isfinite(errors)
    extent = (0, cell * errors.shape[1], 0, cell * errors.shape[0])
    raster: dict[str, Any] = {"origin": "lower", "extent": extent, "interpolation": "nearest"}
    axes.imshow(heights, cmap="Greys", vmin=-0.4, vmax=1.8, **raster)
    if is_labelled.sum() > min(_MOST_MARKERS, _MARKED_SHARE * np.isfinite(heights).sum()):
        axes.imshow(errors, cmap=_ERRORS, vmin=0, vmax=1, **raster)
    else:
        for mask, marker, size in ((errors < 0.1, "o", 18), (errors >= 0.1, "X", 42)):
            y, x = cell * (np.argwhere(mask).T + 0.5)
            colors = _ERRORS(errors[mask])
            axes.scatter(x, y, size, colors, marker=marker, edgecolors="white", linewidths=0.4)
    name = encoded(scene["scene"]).decode()[-_TITLE_LENGTH:]
    axes.set_title(f"{name}\n{scene['wrong']:,} of {scene['labelled']:,} points wrong", fontsize=8)
    axes.tick_params(labelsize=7)
