"""Warning of features that collapse during pre-training."""

from typing import Any

import torch
from mmengine.hooks import Hook

from pcssl.datasets.loading import batches_of
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.evaluation import feature_health
from pcssl.registry import HOOKS
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import logger
from pcssl.runtime.randomness import derive_rng


@HOOKS.register_module()
class CollapseHook(Hook):
    """Logs the spread and effective rank of the features, and warns if they have collapsed.

    Args:
        samples: The number of training clouds that are embedded, always the same ones.
        interval: The epochs between two measurements. The last epoch has one too.
    """

    def __init__(self, samples: int = 256, interval: int = 1) -> None:
        self.samples, self.interval = samples, interval

    def after_train_epoch(self, runner: Any) -> None:
        due = self.every_n_epochs(runner, self.interval) or self.is_last_train_epoch(runner)
        if runner.rank != 0 or not due:
            return
        task, dataset = runner.task, runner.train_dataloader.dataset
        chosen = derive_rng("collapse").permutation(len(dataset))[: self.samples].tolist()
        features = [
            task.backbone.frozen_features(from_z_up(batch.to(default_device()), task.up_axis))
            for batch in batches_of(dataset, chosen)
        ]
        health = feature_health(torch.cat(features).cpu())
        for name, value in (("spread", health.spread), ("effective_rank", health.effective_rank)):
            runner.record(name, runner.iter, value)
            runner.visualizer.add_scalar(f"features/{name}", value, runner.iter)
        summary = (
            f"{runner.stage.title}: feature spread {health.spread:.3f}, effective rank "
            f"{health.effective_rank:.1f}"
        )
        if health.collapsed:
            logger.warning(
                f"Warning: {summary}. The features have collapsed and barely tell clouds apart. "
                "If this lasts, lower the learning rate, and check that the data varies."
            )
        else:
            logger.info(summary)
