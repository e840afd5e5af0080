"""Scores against the strength of each corruption."""

from collections import defaultdict
from collections.abc import Mapping

from matplotlib.figure import Figure

from pcssl.datasets.transforms.corruptions import KINDS
from pcssl.evaluation.statistics.repeats import control_key, is_statistic
from pcssl.evaluation.statistics.robustness import at_strength
from pcssl.registry import PANELS

from .base import Panel, RunView, StageView


@PANELS.register_module()
def robustness(run: RunView, stage: StageView) -> Panel | None:
    if not any(map(at_strength, run.metrics)):
        return None
    caption = "Each scored cloud is corrupted before its preprocessing. Controls are dashed."
    return Panel("Robustness", caption, robustness_figure(run.metrics))


def robustness_figure(metrics: Mapping[str, float]) -> Figure:
    curves: dict[str, dict[str, dict[float, float]]] = defaultdict(dict)
    for key, value in metrics.items():
        if not is_statistic(key) and (corruption := at_strength(key)):
            kind, strength, name = corruption
            curves[kind].setdefault(name, {0: metrics[name]})[strength] = value
    names = list(dict.fromkeys(name for lines in curves.values() for name in lines))
    controlled = {control_key(name, names): name for name in names}
    colored = [name for name in names if name not in controlled]
    figure = Figure(figsize=(10.4, 3.2), layout="constrained")
    grid = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for axes, (kind, lines) in zip(grid, curves.items(), strict=True):
        for name, line in lines.items():
            color = f"C{colored.index(controlled.get(name, name))}"
            style = "--." if name in controlled else "-o"
            axes.plot(list(line), list(line.values()), style, color=color, label=name, markersize=4)
        axes.set(title=kind, xlabel=KINDS[kind].meaning, ylim=(0, 102))
        axes.grid(alpha=0.3)
    grid[0].set_ylabel("percent")
    drawn = {str(line.get_label()): line for axes in grid for line in axes.lines}
    figure.legend(drawn.values(), drawn, loc="outside lower center", ncols=4, frameon=False)
    return figure
