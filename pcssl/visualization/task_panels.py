"""The panels of the tasks that learn from labels."""

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

from pcssl.datasets.loading import collate
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.models.tasks import PartSegmentation, load_task
from pcssl.registry import PANELS

from .base import Panel, RunView, StageView
from .figures import bar_chart, draw_points, picture_grid
from .panels import sample_name

_MOST_NAMED_CLASSES = 60


@PANELS.register_module()
def confusion_matrix(run: RunView, stage: StageView) -> Panel | None:
    if "confusion" not in stage.details:
        return None
    counts, classes = np.array(stage.details["confusion"]), stage.details["classes"]
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    side = min(9.4, 4 + 0.2 * len(classes))
    figure = Figure(figsize=(side + 1 + run.has_scenes, side), layout="constrained")
    # Counts of points are too long for a cell.
    cells, true_names = counts, classes
    if run.has_scenes:
        cells = shares.round().astype(int)
        true_names = [f"{c} ({size:,})" for c, size in zip(classes, counts.sum(1), strict=True)]
    axes = figure.subplots()
    shown = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100)
    figure.colorbar(shown, label="percent of the true class", shrink=0.7)
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= _MOST_NAMED_CLASSES:
        size = 9 if len(classes) <= 20 else 6.5
        axes.set_xticks(range(len(classes)), classes, rotation=90, fontsize=size + 1)
        axes.set_yticks(range(len(classes)), true_names, fontsize=size + 1)
        for row, column in np.argwhere(cells):
            ink = "white" if shares[row, column] > 55 else "black"
            count = str(cells[row, column])
            axes.text(column, row, count, ha="center", va="center", color=ink, size=size)
    caption = f"The {counts.sum()} scored clouds, counted by their true and their predicted class."
    if run.has_scenes:
        caption = (
            f"The {counts.sum():,} scored points, in percent of their true class, whose number of "
            "points is in brackets."
        )
    return Panel("Confusion matrix", caption, figure)


@PANELS.register_module()
def predicted_parts(run: RunView, stage: StageView) -> Panel:
    dataset = run.dataset
    firsts = np.unique(np.asarray(dataset.labels)[run.shown], return_index=True)[1]
    batch = collate([dataset[run.shown[place]] for place in firsts[:16]])
    task = load_task(stage.checkpoint, stage.final_file, PartSegmentation).requires_grad_(False)
    assert batch.labels is not None and batch.point_labels is not None
    lowest = batch.per_point(torch.tensor([min(parts) for parts in dataset.parts])[batch.labels])

    def drawn(parts: Tensor) -> tuple[Tensor, ...]:
        colors = torch.from_numpy(colormaps["tab10"](((parts - lowest) % 10).numpy())[:, :3])
        return draw_points(batch, colors=colors).split(8)

    true, predicted = drawn(batch.point_labels), drawn(task.predict(from_z_up(batch, task.up_axis)))
    names = [sample_name(dataset, index) for index in batch.indices]
    rows: list[Tensor] = []
    titles = []
    for line, pair in enumerate(zip(true, predicted, strict=True)):
        rows += pair
        titles += [names[8 * line :], [""] * 8]
    figure = picture_grid(rows, ["true", "predicted"] * len(true), titles)
    return Panel("Parts", "One shape of each category, drawn at random.", figure)


@PANELS.register_module()
def category_scores(run: RunView, stage: StageView) -> Panel | None:
    if "category_mIoU" not in stage.details:
        return None
    bars = {"model": stage.details["category_mIoU"]}
    if "baseline_category_mIoU" in stage.details:
        bars["height baseline"] = stage.details["baseline_category_mIoU"]
    caption = "The mean IoU of each category's scored shapes."
    return Panel("Scores by category", caption, bar_chart(bars, "mIoU"))
