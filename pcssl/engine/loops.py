"""The training loop."""

from typing import Any

import torch
from mmengine.runner import EpochBasedTrainLoop

from pcssl.errors import PcsslError
from pcssl.registry import LOOPS
from pcssl.runtime.devices import autocast, default_device
from pcssl.runtime.randomness import BatchGenerator, derive_seed
from pcssl.structures import PointBatch


@LOOPS.register_module()
class TrainLoop(EpochBasedTrainLoop):
    """MMEngine's loop over epochs, with every draw derived from the place in the run."""

    def __init__(self, runner: Any, dataloader: Any, max_epochs: int) -> None:
        """Narrower than the parent's, so that its unused validation settings are refused."""
        super().__init__(runner, dataloader, max_epochs)

    def run(self) -> torch.nn.Module:
        with autocast(default_device(), self.runner.optim_wrapper.dtype):
            self.runner.task.prepare(self.dataloader.dataset)
        return super().run()

    def run_epoch(self) -> None:
        self.dataloader.batch_sampler.set_epoch(self.epoch)
        super().run_epoch()

    def run_iter(self, idx: int, data_batch: Any) -> None:
        runner, task, device = self.runner, self.runner.task, default_device()
        batch: PointBatch = data_batch if task.uses_labels else data_batch.without_labels()
        generator = BatchGenerator(runner.stage_seed, batch.indices, self.epoch, self.iter, device)
        data = {"batch": batch.to(device), "generator": generator}
        # Dropout and drop path draw from torch's own generators.
        torch.manual_seed(derive_seed(runner.stage_seed, "torch", self.iter, runner.rank))
        task.progress = self.iter / self.max_iters

        runner.call_hook("before_train_iter", batch_idx=idx, data_batch=data)
        try:
            outputs = runner.model.train_step(data, optim_wrapper=runner.optim_wrapper)
        except ValueError as error:
            if len(batch) > 1 or "more than 1 value per channel" not in str(error):
                raise
            raise PcsslError(
                "The model normalises over the batch, which holds one cloud for each rank. Raise "
                "train_dataloader.batch_size, or give it more samples."
            ) from error
        if not outputs["loss"].isfinite():
            raise PcsslError(
                f"The loss is not finite at step {self.iter + 1} of {runner.stage_name}. "
                "Lower optim_wrapper.optimizer.lr, or pass --amp off."
            )
        task.after_step()
        runner.call_hook("after_train_iter", batch_idx=idx, data_batch=data, outputs=outputs)
        self._iter += 1
