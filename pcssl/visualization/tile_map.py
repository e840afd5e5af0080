"""Scans from above, each in its place."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from pcssl.runtime.files import encoded

from .figures import PALETTE, is_sparse, map_figure, short_title

_MOST_NAMED, _MOST_IN_LEGEND = 36, 40
_NAME_LENGTH, _NO_RASTER = 14, np.empty((0, 0))
_GREYS = 7, 17  # in the palette. Here grey means no label.
_COLORS = np.delete(PALETTE, _GREYS, axis=0)


class PlanView(NamedTuple):
    """One scan as rasters, whose rows run along y. Without them it is only an outline."""

    name: str
    bounds: Sequence[float]  # left, right, bottom, top
    heights: np.ndarray = _NO_RASTER  # of each cell's highest point, or NaN
    codes: np.ndarray = _NO_RASTER  # each cell's most common label, or -1


def tile_map(sites: Sequence[Sequence[PlanView]], class_names: Mapping[int, str]) -> Figure:
    """A map for each site. Labelled cells have their class's colour, and the others are grey."""
    codes = np.array(sorted(class_names), int)
    boxes = [_bounds_of(site) for site in sites]
    figure = map_figure([(top - bottom) / (right - left) for left, right, bottom, top in boxes])
    for axes, site, (left, right, bottom, top) in zip(figure.axes, sites, boxes, strict=True):
        heights = np.concatenate([view.heights.ravel() for view in site])
        low, high = np.nanpercentile(heights, [2, 98])
        for view in (view for view in site if view.heights.size):
            shades = ((view.heights - low) / (high - low or 1)).clip(0, 1)
            _draw_scan(axes, view._replace(heights=shades), codes)
        if len(site) > 1:
            _outline(axes, site)
        title = short_title(site[0].name) if len(site) == 1 else f"{len(site)} scans"
        axes.set(xlim=(left, right), ylim=(bottom, top))
        axes.set_title(title, fontsize=8)
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.locator_params(nbins=4)
    if 0 < len(codes) <= _MOST_IN_LEGEND:
        marks = [Patch(color=_COLORS[place % len(_COLORS)]) for place in range(len(codes))]
        names = [class_names[code] for code in codes.tolist()]
        figure.legend(marks, names, loc="outside lower center", ncols=5, frameon=False)
    return figure


def _bounds_of(site: Sequence[PlanView]) -> tuple[float, float, float, float]:
    lefts, rights, bottoms, tops = zip(*(view.bounds for view in site), strict=True)
    return min(lefts), max(rights), min(bottoms), max(tops)


def _draw_scan(axes: Axes, view: PlanView, codes: np.ndarray) -> None:
    raster: dict[str, Any] = {"origin": "lower", "extent": view.bounds, "interpolation": "nearest"}
    axes.imshow(view.heights, cmap="Greys", vmin=-0.4, vmax=1.8, **raster)
    is_labelled = view.codes >= 0
    colors = _COLORS[np.searchsorted(codes, view.codes) % len(_COLORS)]
    if is_sparse(is_labelled, view.heights):
        left, right, bottom, _ = view.bounds
        y, x = (right - left) / view.codes.shape[1] * (np.argwhere(is_labelled).T + 0.5)
        axes.scatter(left + x, bottom + y, 16, colors[is_labelled], edgecolors="w", linewidths=0.4)
    else:
        axes.imshow(np.dstack([colors, 0.8 * is_labelled]), **raster)


def _outline(axes: Axes, site: Sequence[PlanView]) -> None:
    for _, (left, right, bottom, top), *_ in site:
        axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, fill=False, lw=0.6))
    if len(site) > _MOST_NAMED:
        return
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    for name, view in zip(_short_names([view.name for view in site]), site, strict=True):
        x, y = np.reshape(view.bounds, (2, 2)).mean(axis=1)
        axes.text(x, y, name, ha="center", va="center", size=7, bbox=box)


def _short_names(names: Sequence[str]) -> list[str]:
    """Long names lose the words that all of them have."""
    names = [encoded(name).decode() for name in names]
    if max(map(len, names)) <= _NAME_LENGTH:
        return names
    words = [re.split(r"[\W_]+", name) for name in names]
    shared = set(words[0]).intersection(*words)
    return ["_".join(w for w in name if w not in shared)[-_NAME_LENGTH:] for name in words]
