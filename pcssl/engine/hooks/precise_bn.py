"""Precise batch normalisation: statistics measured anew for the weights that are exported."""

from copy import copy
from typing import Any

from mmengine.hooks import Hook
from torch.nn.modules.batchnorm import _BatchNorm

from pcssl.datasets.loading import collate
from pcssl.registry import HOOKS

from ..runner.train_step import StepSeed


@HOOKS.register_module()
class PreciseBNHook(Hook):
    """Recomputes batch normalisation's running statistics over one epoch, after a short training.

    The running variance starts at 1, often a thousand times the true one. In a short run that does
    not fade, and it harms a model from scratch far more than a pre-trained one.

    Args:
        steps: The statistics are recomputed for weights that were trained for fewer steps.
    """

    def __init__(self, steps: int = 200) -> None:
        self.steps = steps

    def recompute_statistics(self, runner: Any, step: int) -> None:
        if step >= self.steps:
            return
        norms = [
            module
            for module in runner.task.modules()
            if isinstance(module, _BatchNorm) and module.training
        ]
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None  # a plain mean
        loader, stepper = runner.train_dataloader, runner.train_loop.stepper
        sampler = copy(loader.order)  # the loader itself may be in the middle of an epoch
        sampler.epoch, sampler.done = runner.epoch, 0
        for number, keys in enumerate(sampler):
            stepper.split = sampler.split_of(number)
            step_seed = StepSeed(runner.stage.seed, runner.epoch + 1, step + number)
            stepper.measure_statistics(collate([loader.dataset[key] for key in keys]), step_seed)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
