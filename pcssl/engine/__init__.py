"""MMEngine's runner, with what exact, safe and staged training needs on top."""

from typing import TYPE_CHECKING

from pcssl.lazy import lazy_names

if TYPE_CHECKING:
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
else:
    __getattr__, __dir__ = lazy_names(__name__)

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
