"""MMEngine's runner, with what exact, safe and staged training needs on top."""

from .hooks import BatchStatisticsHook, CollapseHook, ProgressHook, ResumeStateHook
from .loops import TrainLoop
from .mixed_precision import MixedPrecisionOptimWrapper
from .muon import MuonAdamW
from .runner import Runner

__all__ = [
    "BatchStatisticsHook",
    "CollapseHook",
    "MixedPrecisionOptimWrapper",
    "MuonAdamW",
    "ProgressHook",
    "ResumeStateHook",
    "Runner",
    "TrainLoop",
]
