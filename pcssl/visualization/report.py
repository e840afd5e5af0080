"""`report.html`: one page that needs no other file."""

import base64
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import matplotlib
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from pcssl.registry import MODELS, PANELS
from pcssl.runtime.files import write_text

from .base import RunView

_COMMON_PANELS = ("training_curves", "feature_map", "clouds_and_pictures", "nearest_neighbors")


class Score(NamedTuple):
    """A metric beside its control, as text."""

    key: str
    trained: str
    untrained: str
    gain: str


def scores_with_controls(metrics: Mapping[str, float]) -> list[Score]:
    def text(key: str) -> str:
        deviation = metrics.get(f"{key}/std")
        return f"{metrics[key]:.1f}" + ("" if deviation is None else f" ± {deviation:.1f}")

    scores = []
    for key in sorted(
        metrics, key=lambda key: (not key.startswith("linear/"), key.count("/"), key)
    ):
        probe, slash, name = key.rpartition("/")
        control = f"{probe}{slash}untrained_{name}"
        if control in metrics:
            scores.append(
                Score(key, text(key), text(control), f"{metrics[key] - metrics[control]:+.1f}")
            )
    return scores


def write_report(run: RunView, path: Path) -> None:
    wanted = [(name, run.output) for name in _COMMON_PANELS]
    wanted += [
        (name, stage)
        for stage in run.stages
        for name in MODELS.resolve(stage.checkpoint.model).panels
    ]
    # Class and file names are text, even with a dollar sign in them.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        panels = [
            (panel.title, panel.caption, _as_base64(panel.figure))
            for name, stage in wanted
            if (panel := PANELS.get(name)(run, stage))
        ]
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template(
        "report.html"
    )
    write_text(
        path, template.render(run=run, scores=scores_with_controls(run.metrics), panels=panels)
    )


def _as_base64(figure: Figure) -> str:
    png = BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return base64.b64encode(png.getvalue()).decode()
