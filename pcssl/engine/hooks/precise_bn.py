"""Precise batch normalisation: statistics measured after the last epoch."""

from typing import Any

from mmengine.hooks import Hook
from torch.nn.modules.batchnorm import _BatchNorm

from pcssl.registry import HOOKS

from ..runner.train_step import Place


@HOOKS.register_module()
class BatchStatisticsHook(Hook):
    """After a training of fewer than `steps` steps, measures batch normalisation's statistics anew.

    Their running averages start at a variance of 1, often a thousand times the true one. In a short
    run that does not fade, and it harms a model from scratch far more than a pre-trained one.
    """

    priority = "HIGH"

    def __init__(self, steps: int = 200) -> None:
        self.steps = steps

    def after_train_epoch(self, runner: Any) -> None:
        if runner.max_iters >= self.steps or not self.is_last_train_epoch(runner):
            return
        norms = [
            each for each in runner.task.modules() if isinstance(each, _BatchNorm) and each.training
        ]
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None  # a plain mean
        loader, stepper = runner.train_dataloader, runner.train_loop.stepper
        for number, batch in enumerate(loader.batches(runner.epoch)):
            stepper.split = loader.order.split_of(number)
            place = Place(runner.stage.seed, runner.max_epochs, runner.iter + number)
            stepper.measure_statistics(batch, place)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
