"""Pictures, and the page that tells of a run."""

from . import (  # noqa: F401  (each registers its panels)
    box_panels,
    error_panel,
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

__all__ = ["Panel", "RunView", "StageView", "picture_grid", "write_report", "write_test_report"]
