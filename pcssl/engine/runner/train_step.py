"""One step of training: passes over the batch's parts, then an update if all is finite."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.parallel import DistributedDataParallel

from pcssl.errors import PcsslError
from pcssl.models.layers import Standardize
from pcssl.models.tasks import Task
from pcssl.runtime.batch_split import BatchSplit, GradCache, MissingRowsError
from pcssl.runtime.collectives import all_reduce_sum
from pcssl.runtime.devices import autocast, default_device, runs_ahead
from pcssl.runtime.faults import explained_memory
from pcssl.runtime.randomness import BatchGenerator, derive_seed, seed_torch
from pcssl.structures import PointBatch

from ..optim.amp import MixedPrecisionOptimWrapper
from .compile import eagerly
from .snapshots import Snapshot, all_slots, slots_of, stored_buffers
from .step_output import StepCheck, StepOutput


class StepSeed(NamedTuple):
    """What a step's random draws are derived from."""

    seed: int
    epoch: int
    step: int


class Stepper:
    """Runs training steps: forward and backward over the micro-batches, then the updates.

    With `runs_ahead`, the device itself skips a step that is not finite, so the host can queue
    the next step without waiting for this one's loss.

    Args:
        model: The task, or DDP around it.
        optimizers: By name, in the order in which they take their turns.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizers: Mapping[str, MixedPrecisionOptimWrapper],
        split: BatchSplit,
    ) -> None:
        task = model.module if isinstance(model, DistributedDataParallel) else model
        assert isinstance(task, Task)
        self.model, self.task, self.optimizers, self.split = model, task, optimizers, split
        self.device = default_device()
        self.runs_ahead = runs_ahead(self.device) and all(
            optimizer.skips_on_device for optimizer in optimizers.values()
        )
        self._buffers = slots_of(task, stored_buffers(task))
        self._tensors, self._weights = all_slots(task), list(task.parameters())
        self._gathers = False
        # DDP regroups the gradients after its first pass. Beyond two ranks that changes the order
        # of their sums, and a resumed run would round its first step unlike an unbroken one.
        self._needs_warmup_pass = split.ranks > 2

    def step(self, batch: PointBatch, step_seed: StepSeed) -> StepOutput:
        """Learn from this rank's share of a batch."""
        checks, most = {}, max(self.split.sizes)
        with explained_memory(
            f"Set train_cfg.micro_batch_size below the {most} clouds of a pass, or "
            "activation_checkpointing=True, which both keep the batch. Else lower the count of "
            "points in preprocessing, or train_dataloader.batch_size"
        ):
            for name, optimizer in self.optimizers.items():
                seed = step_seed.seed
                if len(self.optimizers) > 1:
                    seed = derive_seed(seed, name)
                with self._activate_optimizer(name):
                    checks[name] = self._update(batch, step_seed._replace(seed=seed), optimizer)
            output = StepOutput(checks)
            if not self.runs_ahead:
                if output.skipped is None:
                    self.task.after_step()
            elif type(self.task).after_step is not Task.after_step:
                before = Snapshot(self._tensors)
                self.task.after_step()
                before.restore_unless(output.finite)
        return output

    def measure_statistics(self, batch: PointBatch, step_seed: StepSeed) -> None:
        """Update the running statistics with a batch, unless they would not stay finite."""
        before = Snapshot(self._buffers)
        with eagerly():
            self._no_grad_passes(batch, step_seed, torch.float32)
        if not all_reduce_sum(self._largest_statistic().to(self.device)).isfinite():
            before.restore()

    def _no_grad_passes(
        self, batch: PointBatch, step_seed: StepSeed, dtype: torch.dtype
    ) -> GradCache:
        """Run every pass without gradients."""
        grad_cache = GradCache(self.split)
        for _, clouds, generator in self._passes(batch, step_seed):
            with grad_cache.no_grad_pass(), autocast(self.device, dtype):
                self.task(clouds, generator)
        return grad_cache

    @contextmanager
    def _activate_optimizer(self, name: str) -> Iterator[None]:
        """Within this context, the other optimisers' weights get no gradient."""
        others = [wrapper for other, wrapper in self.optimizers.items() if other != name]
        frozen = [weight for other in others for weight in other.weights() if weight.requires_grad]
        self.task.turn = name
        for weight in frozen:
            weight.requires_grad_(False)
        try:
            yield
        finally:
            for weight in frozen:
                weight.requires_grad_(True)

    def _update(
        self, batch: PointBatch, step_seed: StepSeed, optimizer: MixedPrecisionOptimWrapper
    ) -> StepCheck:
        before = Snapshot(self._buffers)
        if self._needs_warmup_pass:
            self._needs_warmup_pass = False
            self._gradients(batch, step_seed, optimizer, before)
            self._undo(before)
        samples = [batch.ids[rows.start : rows.stop] for rows in self._local_rows().values()]
        scale = optimizer.scaler.get_scale()
        while True:
            values, losses = self._gradients(batch, step_seed, optimizer, before)
            checked = self._largest_statistic(), optimizer.unscaled_norm()
            check = StepCheck(values, losses, *checked, samples)
            if self.runs_ahead:
                optimizer.step_if(finite := check.finite)
                before.restore_unless(finite)
            elif not check.fault:
                optimizer.step()
            else:
                self._undo(before)
                if check.fault == "gradient" and optimizer.lower_scale():
                    continue
                optimizer.step(skip=True, scale=scale)
            self._clear_gradients()
            return check

    def _gradients(
        self,
        batch: PointBatch,
        step_seed: StepSeed,
        optimizer: MixedPrecisionOptimWrapper,
        before: Snapshot,
    ) -> tuple[dict[str, Tensor], Tensor]:
        """This rank's share of each of the task's values, and the loss of each pass."""
        split, grad_cache = self.split, GradCache(self.split)
        values: dict[str, Tensor] = {}
        losses = []
        try:
            if self._gathers:
                grad_cache = self._no_grad_passes(batch, step_seed, optimizer.dtype)
                before.restore()
            for part, clouds, generator in self._passes(batch, step_seed):
                share, accumulates = len(clouds) / split.clouds, part != split.parts()[-1]
                no_sync = getattr(self.model, "no_sync", nullcontext)
                with no_sync() if accumulates else nullcontext():
                    with grad_cache.running(part), autocast(self.device, optimizer.dtype):
                        loss, named = self.task.parse_losses(self.model(clouds, generator))
                    optimizer.backward(loss * (share * split.ranks))  # DDP takes the ranks' mean
                losses.append(loss.detach())
                for name, value in {**named, "loss": loss}.items():
                    values[name] = values.get(name, 0) + value.detach() * share
        except MissingRowsError:
            self._gathers = True
            self._undo(before)
            return self._gradients(batch, step_seed, optimizer, before)
        except ValueError as error:
            if min(split.sizes) > 1 or "more than 1 value per channel" not in str(error):
                raise
            raise PcsslError(
                "The model normalises over the batch, and a pass holds only one cloud. Raise "
                "train_dataloader.batch_size or train_cfg.micro_batch_size, give it more samples, "
                "or with several ranks set sync_batch_norm=True."
            ) from error
        return values, torch.stack(losses)

    def _passes(
        self, batch: PointBatch, step_seed: StepSeed
    ) -> Iterator[tuple[int, PointBatch, BatchGenerator]]:
        seed, epoch, step = step_seed
        whole = batch if self.task.uses_labels else batch.without_labels()
        for part, rows in self._local_rows().items():
            clouds = whole if self.split.passes == 1 else whole.select(rows)
            # Dropout and drop path draw from torch's own generators.
            seed_torch(derive_seed(seed, "torch", step, part), self.device)
            generator = BatchGenerator(seed, clouds.indices, epoch, step, self.device)
            yield part, clouds.to(self.device), generator

    def _local_rows(self) -> dict[int, range]:
        """For each of this rank's parts, its rows within the rank's share."""
        rows, first = {}, 0
        for part in self.split.parts():
            rows[part] = range(first, first := first + self.split.sizes[part])
        return rows

    def _undo(self, before: Snapshot) -> None:
        """Clear the gradients, and restore the buffers."""
        self._clear_gradients()
        before.restore()

    def _clear_gradients(self) -> None:
        for weight in self._weights:
            weight.grad = None

    def _largest_statistic(self) -> Tensor:
        statistics = [
            getattr(module, name)
            for module, name in self._buffers
            if isinstance(module, _NormBase | Standardize) and name != "num_batches_tracked"
        ]
        return nn.utils.get_total_norm(statistics, torch.inf)
