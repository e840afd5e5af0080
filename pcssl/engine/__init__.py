"""MMEngine's runner, with what exact, safe and staged training needs on top."""

from .hooks.collapse import CollapseHook
from .hooks.precise_bn import BatchStatisticsHook
from .hooks.progress import ProgressHook
from .hooks.resume import ResumeStateHook
from .optim.amp import MixedPrecisionOptimWrapper
from .optim.muon import MuonAdamW
from .runner.loops import TrainLoop
from .runner.runner import Runner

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
