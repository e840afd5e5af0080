"""MMEngine's runner, with what exact, safe and staged training needs on top."""

from .hooks.checkpoint import CheckpointHook
from .hooks.collapse import CollapseHook
from .hooks.ema import EMAHook
from .hooks.precise_bn import PreciseBNHook
from .hooks.progress import ProgressHook
from .hooks.resume import ResumeStateHook
from .optim.amp import MixedPrecisionOptimWrapper
from .optim.muon import MuonAdamW
from .runner.loops import TrainLoop
from .runner.runner import Runner

__all__ = [
    "CheckpointHook",
    "CollapseHook",
    "EMAHook",
    "MixedPrecisionOptimWrapper",
    "MuonAdamW",
    "PreciseBNHook",
    "ProgressHook",
    "ResumeStateHook",
    "Runner",
    "TrainLoop",
]
