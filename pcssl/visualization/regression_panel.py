"""The panel of a model that predicts numbers."""

import numpy as np
from matplotlib.figure import Figure

from pcssl.registry import PANELS

from .base import Panel, RunView, StageView


@PANELS.register_module()
def predicted_values(run: RunView, stage: StageView) -> Panel | None:
    if "predicted" not in stage.details:
        return None
    truth = np.array(stage.details["true"])
    controls = [view for view in run.stages if view.is_control and "predicted" in view.details]
    series = [
        ("model", stage, "o", "C0"),
        *(("from scratch", view, "x", "C1") for view in controls),
    ]
    figure = Figure(figsize=(10.4, 4.6), layout="constrained")
    values, errors = figure.subplots(1, 2)
    for label, view, marker, color in series:
        predicted = np.array(view.details["predicted"])
        style = {"s": 18, "marker": marker, "color": color, "alpha": 0.75}
        values.scatter(truth, predicted, label=label, **style)
        errors.scatter(truth, predicted - truth, **style)
    ends = (*values.get_xlim(), *values.get_ylim())
    limits = min(ends), max(ends)
    values.plot(limits, limits, color="grey", linewidth=0.8, zorder=0)
    values.set(xlabel="true", ylabel="predicted", xlim=limits, ylim=limits)
    values.legend(loc="upper left")
    errors.axhline(0, color="grey", linewidth=0.8, zorder=0)
    errors.set(xlabel="true", ylabel="error: predicted minus true")
    caption = "One mark for each scored cloud. An exact prediction lies on the grey line."
    return Panel("Predicted against true", caption, figure)
