"""The panels of runs on scenes."""

from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor

from pcssl import ops
from pcssl.datasets.scenes.base import require_scenes
from pcssl.datasets.scenes.facts import Measures
from pcssl.datasets.transforms.windows import usual_bounds
from pcssl.models import Encoder
from pcssl.models.tasks import SemanticSegmentation, load_task
from pcssl.registry import MODELS, PANELS
from pcssl.runtime.devices import default_device
from pcssl.structures import INSTANCES, POINT_LABELS, PointBatch, PointCloud

from .base import Panel, RunView, StageView
from .figures import PALETTE, bar_chart, main_colors, picture_grid

_SCENES, _MOST_DRAWN, _MOST_IN_LEGEND = 3, 200_000, 40
_NONE = (0.15, 0.15, 0.15)
# If a smaller share of the points has labels, each is drawn as a spot of this share of the scene.
_FEW_LABELS, _SPOT_RADIUS = 0.01, 0.012


def _colors(numbers: np.ndarray) -> np.ndarray:
    return np.where(numbers[:, None] < 0, _NONE, PALETTE[numbers % len(PALETTE)])


def _as_spots(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Spread a few labels to the points around them, since single points cannot be seen."""
    from scipy.spatial import KDTree

    rows = np.flatnonzero(labels >= 0)
    if not 0 < len(rows) < _FEW_LABELS * len(labels):
        return labels
    radius = _SPOT_RADIUS * np.ptp(usual_bounds(points), axis=0).max()
    nearest = KDTree(points[rows]).query(points, distance_upper_bound=radius)[1]
    return np.r_[labels[rows], -1][nearest]


def _input_colors(cloud: PointCloud) -> np.ndarray:
    if cloud.fields.get("color", cloud.points[:, 0]).shape[1:] == (3,):
        return cloud.fields["color"]
    low, high = (bound[2] for bound in usual_bounds(cloud.points))
    return colormaps["viridis"]((cloud.points[:, 2] - low) / (high - low or 1))[:, :3]


def _drawn(points: np.ndarray, colorings: list[np.ndarray], has_ceiling: bool) -> list[Tensor]:
    """Render the points from above, once in each colouring."""
    low, high = usual_bounds(points)
    rows = np.flatnonzero(((points >= low) & (points <= high)).all(axis=1))
    if has_ceiling:
        rows = rows[points[rows, 2] <= low[2] + 0.8 * (high - low)[2]]
    rows = rows[:: 1 + len(rows) // _MOST_DRAWN] if len(rows) else np.arange(len(points))
    shown = points[rows] - (low + high) / 2
    shown /= np.linalg.norm(shown, axis=1).max() or 1
    radius = float(np.clip(0.7 * Measures.of(shown).spacing, 0.003, 0.02))
    view = torch.tensor(shown[None]), ops.Camera.orbit(20, 62), 400, radius, False
    return [ops.render(*view, colors=torch.tensor(colors[rows]))[0] for colors in colorings]


def _grid(rows: list[list[Tensor]], names: list[str], titles: list[str]) -> Figure:
    figure = picture_grid(rows, [name[-30:] for name in names], [titles])
    figure.set_size_inches(10.4, 10 / len(titles) * len(rows) + 0.9)
    return figure


@PANELS.register_module()
def labelled_scenes(run: RunView, stage: StageView) -> Panel:
    dataset, classes = require_scenes(run.dataset, "The report"), stage.checkpoint.classes
    task = load_task(stage.checkpoint, stage.final_file, SemanticSegmentation).to(default_device())
    names = list(dict.fromkeys([*classes, *dataset.classes]))
    places, rows = np.array([*map(names.index, dataset.classes), -1]), []
    for scene in map(dataset.scene, run.shown[:_SCENES]):
        predicted = task.label(scene, dataset.window)
        truth = places[scene.fields.get(POINT_LABELS, np.full(len(scene), -1))]
        numbers = [predicted.classes, _as_spots(scene.points, truth)]
        if predicted.instances is not None:
            is_thing = (truth >= 0) & ~np.isin(truth, task.stuff)
            numbers += [predicted.instances, np.where(is_thing, scene.fields[INSTANCES], -1)]
        colorings = [_input_colors(scene), *map(_colors, numbers)]
        rows.append(_drawn(scene.points, colorings, "ceiling" in names))
    titles = ["input", "predicted", "true", "predicted instances", "true instances"][: len(rows[0])]
    figure = _grid(rows, [dataset.ids[index] for index in run.shown[:_SCENES]], titles)
    if len(names) <= _MOST_IN_LEGEND:
        marks = [Patch(color=color) for color in _colors(np.arange(len(names)))]
        figure.legend(marks, names, loc="outside lower center", ncols=7, frameon=False)
    caption = "Scenes drawn at random. Points without a label or an instance are black."
    return Panel("Scenes", caption, figure)


@PANELS.register_module()
def class_scores(run: RunView, stage: StageView) -> Panel | None:
    if "by_class" not in stage.details:
        return None
    ((measure, scores),) = stage.details["by_class"].items()
    others: dict[str, Any] = {
        "from scratch": next(
            (view.details.get("by_class") for view in run.stages if view.is_control), None
        ),
        "untrained": stage.details.get("untrained_by_class"),
        "height and size alone": stage.details.get("baseline_by_class"),
    }
    for name, member in stage.details.get("members", {}).items():
        others[f"{name} alone"] = member["by_class"]
    bars = {"model": scores} | {name: other[measure] for name, other in others.items() if other}
    caption = f"The {measure} of each class that occurs in the scored scenes."
    return Panel("Scores by class", caption, bar_chart(bars, measure))


@PANELS.register_module()
def point_features(run: RunView, stage: StageView) -> Panel | None:
    capabilities = MODELS.resolve(stage.checkpoint.model["backbone"]).capabilities
    if not (run.has_scenes and {"voxels", "point_map"} <= capabilities):
        return None
    indices = run.shown[:_SCENES]
    clouds = [run.dataset[index].cloud for index in indices]
    batch = PointBatch.from_clouds(clouds).without_labels()
    columns = [[_input_colors(cloud) for cloud in clouds]]
    for trained in (False, True):
        encoder = Encoder(stage.checkpoint, trained=trained).to(default_device())
        colors = main_colors(encoder.point_features(batch).cpu().numpy())
        columns.append(np.split(colors, batch.bounds[1:])[:-1])
    has_ceiling = "ceiling" in run.dataset.classes
    rows = [
        _drawn(cloud.points, colorings, has_ceiling)
        for cloud, *colorings in zip(clouds, *columns, strict=True)
    ]
    names = [run.dataset.ids[index] for index in indices]
    caption = "Red, green and blue are the three principal components of the points' features."
    figure = _grid(rows, names, ["input", "untrained", "trained"])
    return Panel("Features as colours", caption, figure)
