"""The learning rate of the paper's pre-training."""

import math
from typing import Any

from mmengine.optim import _ParamScheduler

from pcssl.errors import PcsslError
from pcssl.registry import PARAM_SCHEDULERS


@PARAM_SCHEDULERS.register_module()
class WarmupCosineLR(_ParamScheduler):
    """A linear warm-up of the learning rate from zero, then a cosine decay to zero.

    Args:
        optimizer: The optimiser. The runner passes it.
        warmup: Fraction of the schedule that is warm-up.
    """

    def __init__(self, optimizer: Any, warmup: float, **kwargs: Any) -> None:
        if not 0 <= warmup < 1:
            raise PcsslError(f"WarmupCosineLR's warmup must be from 0 to below 1, not {warmup}.")
        self.warmup = warmup
        super().__init__(optimizer, "lr", **kwargs)

    def _get_value(self) -> list[float]:
        progress = self.last_step / (self.end - self.begin)
        if progress < self.warmup:
            factor = progress / self.warmup
        else:
            factor = (1 + math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))) / 2
        return [factor * rate for rate in self.base_values]
