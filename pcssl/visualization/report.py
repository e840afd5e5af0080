"""`report.html`: one page that needs no other file."""

import base64
from io import BytesIO
from pathlib import Path

import matplotlib
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from pcssl.evaluation.repeats import score_rows
from pcssl.registry import MODELS, PANELS
from pcssl.runtime.files import write_text

from .base import RunView

_COMMON_PANELS = ("training_curves", "feature_map", "clouds_and_pictures", "nearest_neighbors")


def write_report(run: RunView, path: Path) -> None:
    wanted = [
        (name, stage)
        for stage in run.stages
        if not stage.is_control
        for name in MODELS.resolve(stage.checkpoint.model).panels
    ]
    # A model with a head of its own is judged by that, not by its features.
    supervised = MODELS.resolve(run.output.checkpoint.model).uses_labels
    wanted += [(name, run.output) for name in _COMMON_PANELS[: 1 if supervised else None]]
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
    write_text(path, template.render(run=run, scores=score_rows(run.metrics), panels=panels))


def _as_base64(figure: Figure) -> str:
    png = BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return base64.b64encode(png.getvalue()).decode()
