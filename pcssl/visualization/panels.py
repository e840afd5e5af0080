"""The panels that every report has. A panel that has nothing to show returns None."""

import numpy as np
import torch
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from torch import Tensor

from pcssl.datasets import PointDataset
from pcssl.datasets.loading import collate
from pcssl.datasets.transforms.frames import from_z_up, vectors_to_z_up
from pcssl.models.tasks import Task, load_task
from pcssl.models.teachers import Pictures
from pcssl.registry import MODELS, PANELS
from pcssl.runtime.randomness import BatchGenerator
from pcssl.structures import PointBatch

from .base import Panel, RunView, StageView
from .figures import PALETTE, draw_points, picture_grid

_CURVES = {
    "loss": "loss",
    "spread": "feature spread",
    "effective_rank": "effective rank",
    "val": "score on val",
    "test": "score on test",
}
_MARKERS = "o^sD"
_MOST_IN_LEGEND = 60
_MOST_VIEWS = 5


def sample_name(dataset: PointDataset, index: int) -> str:
    return dataset.ids[index] if dataset.labels is None else dataset.classes[dataset.labels[index]]


@PANELS.register_module()
def task_examples(run: RunView, stage: StageView) -> Panel | None:
    """What the task's `illustrate` gives."""
    if MODELS.resolve(stage.checkpoint.model).illustrate is Task.illustrate:
        return None
    batch, task = stage.examples(), load_task(stage.checkpoint, stage.final_file, Task)
    view = from_z_up(batch if task.uses_labels else batch.without_labels(), task.up_axis)
    with torch.no_grad():
        shown = task.illustrate(view, BatchGenerator(0, batch.indices))
    if shown is None:
        return None
    rows, titles = [], [list(sketch.titles) for sketch in shown.rows.values()]
    for points, groups, _ in shown.rows.values():
        upright = vectors_to_z_up(points.flatten(0, 1).nan_to_num(), task.up_axis).view_as(points)
        colors = None if groups is None else _group_colors(groups.flatten())
        rows.append(draw_points(PointBatch.from_dense(upright), colors=colors))
    titles[0] = titles[0] or [sample_name(stage.dataset, index) for index in batch.indices]
    return Panel(shown.title, shown.caption, picture_grid(rows, list(shown.rows), titles))


def _group_colors(groups: Tensor) -> Tensor:
    """Grey for 0, then orange, then hues that stay far from those before them."""
    hues = (0.07 + 0.382 * (groups.double() - 1)) % 1
    shades = torch.stack([hues, torch.full_like(hues, 0.9), 1 - 0.2 * ((groups - 1) % 3)], dim=1)
    return torch.tensor(hsv_to_rgb(shades.numpy())).float().where(groups[:, None] > 0, 0.5)


@PANELS.register_module()
def training_curves(run: RunView, stage: StageView) -> Panel | None:
    curves = {
        key: label for key, label in _CURVES.items() if any(key in s.history for s in run.stages)
    }
    if not curves:
        return None
    figure = Figure(figsize=(10.4, 2.4 * len(run.stages)), layout="constrained")
    grid = figure.subplots(len(run.stages), len(curves), squeeze=False)
    for row, view in zip(grid, run.stages, strict=True):
        for axes, (key, label) in zip(row, curves.items(), strict=True):
            points = np.reshape(view.history.get(key, []), (-1, 2))
            axes.plot(*points.T, marker="." if len(points) < 50 else "", linewidth=1)
            axes.set(title=f"{view.name}: {label}", xlabel="step")
            axes.grid(alpha=0.3)
    caption = (
        "Spread and effective rank need no labels. If either falls to almost nothing, the "
        "features have collapsed."
    )
    return Panel("Training", caption if "spread" in curves else "", figure)


@PANELS.register_module()
def feature_map(run: RunView, stage: StageView) -> Panel | None:
    from sklearn.manifold import TSNE

    count, dataset = len(run.shown), run.dataset
    if run.has_scenes or count < 10 or not all(map(np.any, run.features.values())):
        return None
    labels = np.zeros(count, int) if dataset.labels is None else dataset.labels[run.shown]
    present = np.unique(labels)
    tsne = TSNE(perplexity=min(30, count / 4), max_iter=500, random_state=0)
    figure = Figure(figsize=(10.4, 5.6), layout="constrained")
    for axes, (name, features) in zip(figure.subplots(1, 2), run.features.items(), strict=True):
        placed = tsne.fit_transform(features)
        for order, label in enumerate(present):
            color, marker = PALETTE[order % 20], _MARKERS[order // 20 % 4]
            axes.scatter(*placed[labels == label].T, s=9, color=color, marker=marker)
        axes.set(title=name, xticks=[], yticks=[])
    if 1 < len(present) <= _MOST_IN_LEGEND:
        figure.legend(
            axes.collections,
            [dataset.classes[label] for label in present],
            loc="outside lower center",
            ncols=10 if len(present) > 12 else 6,
            fontsize=8,
            frameon=False,
            markerscale=1.6,
            columnspacing=0.8,
        )
    caption = f"t-SNE of the standardised features of {count} clouds."
    return Panel("Features before and after", caption, figure)


@PANELS.register_module()
def clouds_and_pictures(run: RunView, stage: StageView) -> Panel | None:
    if run.has_scenes:
        return None
    batch = stage.examples()
    points = draw_points(batch)
    titles = [[sample_name(stage.dataset, index) for index in batch.indices]]
    parts = stage.checkpoint.model.values()
    config = next((part for part in parts if MODELS.class_of(part, Pictures)), None)
    if config is None:
        return Panel("Clouds", "Training clouds.", picture_grid([points], ["points"], titles))
    stage.checkpoint.check_config(config, stage.final_file)
    views = MODELS.build(config)(batch).unbind(dim=1)[:_MOST_VIEWS]
    names = ["points", *(f"view {number + 1}" for number in range(len(views)))]
    figure = picture_grid([points, *views], names, titles)
    caption = "Training clouds, above the pictures that the teacher sees."
    return Panel("Clouds and their pictures", caption, figure)


@PANELS.register_module()
def nearest_neighbors(run: RunView, stage: StageView) -> Panel | None:
    from sklearn.neighbors import NearestNeighbors

    if run.has_scenes or len(run.shown) < 2:
        return None
    features = run.features["trained"]
    search = NearestNeighbors(n_neighbors=min(7, len(features) - 1), metric="cosine")
    _, nearest = search.fit(features).kneighbors()
    rows, titles = [], []
    for query, others in enumerate(nearest[:5]):
        indices = [run.shown[place] for place in (query, *others)]
        rows.append(draw_points(collate([run.dataset[index] for index in indices])))
        titles.append([sample_name(run.dataset, index) for index in indices])
    caption = (
        "On the left a cloud drawn at random; beside it those with the most similar trained "
        "features."
    )
    return Panel("Nearest neighbours", caption, picture_grid(rows, titles=titles))
