"""`report.html`: one page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path

from pcssl.evaluation.metrics.direction import PERCENT, ScoreKind, kind_of
from pcssl.evaluation.statistics.repeats import score_rows
from pcssl.registry import MODELS, PANELS

from .base import RunView, StageView
from .figures import plain_text
from .pages import as_base64, write_page

_COMMON_PANELS = ("validation_curves", "robustness", "training_curves")


def write_report(run: RunView, path: Path) -> None:
    """The report of a training, with the panels that each stage's task names."""
    wanted = [
        (name, stage)
        for stage in run.stages
        if not stage.is_control
        for name in ("task_examples", *MODELS.resolve(stage.checkpoint.model).panels)
    ]
    of_output = (*_COMMON_PANELS, *MODELS.resolve(run.output.checkpoint.model).feature_panels)
    _write(run, path, wanted + [(name, run.output) for name in of_output])


def write_test_report(run: RunView, path: Path, panels: Sequence[str] = ()) -> None:
    """The report of `pcssl test`, with the `panels` that its protocol names."""
    _write(run, path, [(name, run.output) for name in ("robustness", *panels)])


def _write(run: RunView, path: Path, wanted: Sequence[tuple[str, StageView]]) -> None:
    with plain_text():
        panels = [
            (panel.title, panel.caption, as_base64(panel.figure))
            for name, stage in wanted
            if (panel := PANELS.get(name)(run, stage))
        ]
    scores = score_rows(run.metrics, run.kinds)
    row_kinds = {row.key: kind_of(row.key, run.kinds) for row in scores}
    in_percent = set(row_kinds.values()) == {PERCENT}
    notes = {} if in_percent else {key: _describe(kind) for key, kind in row_kinds.items()}
    write_page("report.html", path, run=run, scores=scores, notes=notes, panels=panels)


def _describe(kind: ScoreKind) -> str:
    direction = f"{'higher' if kind.higher_is_better else 'lower'} is better"
    return f"{kind.unit}, {direction}" if kind.unit else direction
