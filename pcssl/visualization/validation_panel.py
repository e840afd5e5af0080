"""The scores that `evaluation.interval` took during training."""

from math import ceil

import numpy as np
from matplotlib.figure import Figure

from pcssl.registry import PANELS

from .base import Panel, RunView, StageView

_SPLITS = ("val", "test")
_COLUMNS, _MOST_PLOTS = 3, 9


@PANELS.register_module()
def validation_curves(run: RunView, stage: StageView) -> Panel | None:
    """One plot a metric, with a line for each stage. Controls are dashed."""
    plots: dict[str, list[tuple[str, bool, np.ndarray]]] = {}
    for view in run.stages:
        for name, curve in view.history.items():
            split, _, key = name.partition("/")
            if split in _SPLITS and key:
                untrained = "untrained_" in key
                label = f"{view.name}, untrained" if untrained else view.name
                plots.setdefault(f"{key.replace('untrained_', '')} on {split}", []).append(
                    (label, untrained or view.is_control, np.reshape(curve, (-1, 2)))
                )
    if not plots:
        return None
    titles = list(plots)[:_MOST_PLOTS]
    rows, columns = ceil(len(titles) / _COLUMNS), min(len(titles), _COLUMNS)
    figure = Figure(figsize=(10.4, 2.8 * rows), layout="constrained")
    for number, title in enumerate(titles, 1):
        axes = figure.add_subplot(rows, columns, number)
        for label, is_control, points in plots[title]:
            axes.plot(*points.T, "--" if is_control else "-", marker=".", label=label)
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    caption = "Each title names the split that was scored. These curves chose no weights."
    if len(plots) > len(titles):
        caption += " history.json and TensorBoard hold the other metrics."
    return Panel("Scores during training", caption, figure)
