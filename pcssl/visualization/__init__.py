"""Pictures, and the page that tells of a run."""

from . import (
    box_panels,
    panels,
    regression_panel,
    robustness_panel,
    scene_panels,
    task_panels,
    validation_panel,
)
from .base import Panel, RunView, StageView
from .figures import picture_grid
from .report import write_report, write_test_report

__all__ = [
    "Panel",
    "RunView",
    "StageView",
    "box_panels",
    "panels",
    "picture_grid",
    "regression_panel",
    "robustness_panel",
    "scene_panels",
    "task_panels",
    "validation_panel",
    "write_report",
    "write_test_report",
]
