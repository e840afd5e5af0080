"""`report.html`: one page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path

from pcssl.datasets import SceneDataset
from pcssl.evaluation.statistics.repeats import score_rows
from pcssl.models.tasks import Detection, SupervisedTask
from pcssl.registry import MODELS, PANELS

from .base import RunView, StageView
from .figures import plain_text
from .pages import as_base64, write_page

_COMMON_PANELS = ("training_curves", "feature_map", "clouds_and_pictures", "nearest_neighbors")
_SCORE_PANELS = ("robustness", "confusion_matrix", "category_scores", "class_scores")


def write_report(run: RunView, path: Path) -> None:
    """Of a training."""
    wanted = [
        (name, stage)
        for stage in run.stages
        if not stage.is_control
        for name in ("task_examples", *MODELS.resolve(stage.checkpoint.model).panels)
    ]
    # A model with a head of its own is judged by that, not by its features.
    task = MODELS.resolve(run.output.checkpoint.model)
    supervised = issubclass(task, SupervisedTask)
    common = _COMMON_PANELS[: 1 if supervised else None]
    if isinstance(run.dataset, SceneDataset):
        offered = MODELS.resolve(run.output.checkpoint.model["backbone"]).capabilities
        features = {"voxels", "point_map"} <= offered and not issubclass(task, Detection)
        common = ("class_scores",) * (not supervised) + ("point_features",) * features + common[:1]
    wanted.append(("validation_curves", run.output))
    _write(run, path, wanted + [(name, run.output) for name in ("robustness", *common)])


def write_test_report(run: RunView, path: Path) -> None:
    """With the panels that need only the scores."""
    _write(run, path, [(name, run.output) for name in _SCORE_PANELS])


def _write(run: RunView, path: Path, wanted: Sequence[tuple[str, StageView]]) -> None:
    with plain_text():
        panels = [
            (panel.title, panel.caption, as_base64(panel.figure))
            for name, stage in wanted
            if (panel := PANELS.get(name)(run, stage))
        ]
    write_page("report.html", path, run=run, scores=score_rows(run.metrics), panels=panels)
