"""Drawing helpers that panels share."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from torch import Tensor

from pcssl import ops
from pcssl.datasets.transforms import Preprocessing
from pcssl.runtime.files import atomic_write, encoded
from pcssl.structures import PointBatch, PointCloud

FOR_DRAWING = Preprocessing(
    [{"type": "NormalizeToUnitBall"}, {"type": "SamplePoints", "count": 2048}]
)
# Twenty colours for classes: ten strong ones, and then their pale twins.
PALETTE = colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])[:, :3]
_TITLE_LENGTH, _MAP_TITLE_LENGTH = 20, 40
_MOST_MARKERS, _MARKED_SHARE = 1500, 0.2
_AXIS_LETTERS = 140  # how many fit side by side under a bar chart


@contextmanager
def plain_text() -> Iterator[None]:
    """Class and file names are text, even with a dollar sign or a letter that the font lacks."""
    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def as_png(figure: Figure) -> bytes:
    png = BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return png.getvalue()


def write_png(path: Path, figure: Figure) -> None:
    with atomic_write(path) as stream:
        stream.write(as_png(figure))


def draw_points(batch: PointBatch, size: int = 192, colors: Tensor | None = None) -> Tensor:
    """`[B, 3, size, size]`: the clouds as separate points, by default coloured by height."""
    if colors is None:
        heights = (batch.coords[:, 2].numpy() + 1) / 2
        colors = torch.from_numpy(colormaps["viridis"](heights)[:, :3])
    camera = ops.Camera.orbit(35, 25)
    return ops.render(
        batch.coords, camera, size, radius=0.022, solid=False, colors=colors, offsets=batch.offsets
    )


def main_colors(features: np.ndarray) -> np.ndarray:
    """`[N, D]` to red, green and blue, by their three principal components."""
    from sklearn.decomposition import PCA

    features = np.pad(features, [(0, max(0, 3 - side)) for side in features.shape])
    with np.errstate(invalid="ignore"):  # if they do not vary
        main = PCA(3, random_state=0).fit_transform(features)
    low, high = np.percentile(main, [2, 98], axis=0)
    return ((main - low) / (high - low + 1e-12)).clip(0, 1)


def picture_grid(
    rows: Sequence[Sequence[Tensor] | Tensor],
    row_names: Sequence[str] = (),
    titles: Sequence[Sequence[str]] = (),
) -> Figure:
    """Rows of `[3, H, W]` pictures, uint8 or from 0 to 1. `titles` caption the first rows."""
    columns = max(len(row) for row in rows)
    text = sum(1 + any("\n" in title for title in row) for row in titles if row)
    figure = Figure(
        figsize=(1.25 * columns + 0.4, 1.3 * len(rows) + 0.15 * text), layout="constrained"
    )
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for number, row in enumerate(rows):
        for axes in grid[number, len(row) :]:
            axes.set_axis_off()
        for column, picture in enumerate(row):
            axes = grid[number, column]
            axes.imshow(picture.cpu().permute(1, 2, 0).numpy())
            axes.set(xticks=[], yticks=[], frame_on=False)
            if number < len(titles) and titles[number]:
                lines = encoded(titles[number][column]).decode().split("\n")
                axes.set_title("\n".join(line[-_TITLE_LENGTH:] for line in lines), fontsize=8)
        if row_names:
            grid[number, 0].set_ylabel(row_names[number], fontsize=9)
    return figure


def bar_chart(bars: Mapping[str, Mapping[str, float]], measure: str) -> Figure:
    """Percentages by series and by class. The first series gives the classes."""
    figure = Figure(figsize=(10.4, 3.4), layout="constrained")
    axes, width, names = figure.subplots(), 0.8 / len(bars), list(next(iter(bars.values())))
    for number, (label, values) in enumerate(bars.items()):
        places = [place - 0.4 + (number + 0.5) * width for place in range(len(names))]
        drawn = axes.bar(places, [values.get(name, 0) for name in names], width, label=label)
        axes.bar_label(drawn, fmt="%.0f", fontsize=8)
    axes.set_xticks(range(len(names)), names)
    if len(names) * max(map(len, names)) > _AXIS_LETTERS:
        axes.set_xticklabels(names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set(ylabel=measure, ylim=(0, 108))
    figure.legend(loc="outside lower center", ncols=len(bars), frameon=False)
    return figure


def map_figure(aspects: Sequence[float]) -> Figure:
    """Axes for a map of each of these ratios of height to width."""
    columns = min(len(aspects), 2 if len(aspects) == 4 else 3)
    rows = math.ceil(len(aspects) / columns)
    height = np.clip(np.median(aspects) * 9.6 / columns, 1, 7.5 if rows == 1 else 4.5)
    figure = Figure(figsize=(10.4, rows * (height + 0.6) + 0.7), layout="constrained")
    for number in range(len(aspects)):
        figure.add_subplot(rows, columns, number + 1).tick_params(labelsize=7)
    return figure


def is_sparse(is_labelled: np.ndarray, heights: np.ndarray) -> bool:
    """Whether a map has so few labelled cells that they need markers to be seen."""
    return is_labelled.sum() <= min(_MOST_MARKERS, _MARKED_SHARE * np.isfinite(heights).sum())


def short_title(name: str) -> str:
    return encoded(name).decode()[-_MAP_TITLE_LENGTH:]


def contact_sheet(
    clouds: Sequence[PointCloud | None], titles: Sequence[str], columns: int = 8
) -> Figure:
    """Clouds in the unit ball, each under its title. None leaves a gap."""
    pictures = [
        torch.ones(3, 2, 2) if cloud is None else draw_points(PointBatch.from_clouds([cloud]))[0]
        for cloud in clouds
    ]
    starts = range(0, len(clouds), columns)
    return picture_grid(
        [pictures[first : first + columns] for first in starts],
        titles=[titles[first : first + columns] for first in starts],
    )
