"""What a stage will cost, from a few steps of a model that is then thrown away."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import repeat
from statistics import median, median_low
from time import perf_counter
from typing import Any

from torch import Tensor

from pcssl.datasets import PointDataset
from pcssl.datasets.loading import collate
from pcssl.datasets.subsets import limited
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.models.tasks import Task
from pcssl.runtime.cache import empty_cache
from pcssl.runtime.collectives import barrier, cooperating, on_any, world_size
from pcssl.runtime.devices import autocast, default_device

from ..optim.builder import build_optimizers
from ..plan.stages import Stage
from ..runner.ddp import distribute
from ..runner.train_step import Stepper, StepSeed
from .cross_validation import folds_to_train
from .trainer import StageTraining

_STEPS, _ENOUGH_SECONDS = 6, 10
_FEW = 16


@dataclass(frozen=True)
class Costs:
    step_seconds: float
    # For each cloud, on one rank:
    prepare_seconds: float
    score_seconds: float
    held_bytes: float  # in memory, once prepared
    cache_bytes: float
    # The size of a checkpoint, and of what a resume state adds to it:
    model_bytes: int
    optimizer_bytes: int
    trainings: int = 1  # with those of cross-validation

    def seconds(self, stage: Stage, clouds: int, scored: int = 0) -> float:
        """The time of a stage that trains on `clouds` samples, and evaluates `scored` ones."""
        shared = (clouds * self.prepare_seconds + scored * self.score_seconds) / world_size()
        return shared + self.trainings * count_steps(stage, clouds) * self.step_seconds


def count_steps(stage: Stage, clouds: int) -> int:
    loop, loader = stage.config["train_cfg"], stage.config["train_dataloader"]
    batches, left_over = divmod(clouds, loader["batch_size"])
    if left_over and not loader.get("drop_last", True):
        batches += 1
    steps = loop["max_epochs"] * max(1, batches)
    return min(steps, loop.get("max_steps") or steps)


def measure_costs(stage: Stage, dataset: PointDataset, cold: bool = False) -> Costs:
    """All ranks call this together. `cold` uses an empty cache, and measures how it fills."""
    few = limited(dataset, stage.config["train_dataloader"]["batch_size"] + _FEW)
    if len(set(few.class_names())) == 1:  # which a classifier would refuse
        few = dataset
    trial, device = StageTraining(stage, few), default_device()
    task, loader = trial.task, trial.loader
    task.check_data(dataset)
    model = distribute(task, stage.config).train()
    optimizers = build_optimizers(task, stage.config, loader.split.clouds, quietly=True)

    # Only the difference grows with the data. The first pass also compiles and loads.
    parts, preparing, stored = [limited(few, _FEW // 2), limited(few, _FEW), few], [], 0
    for part in parts:
        with ExitStack() as stack, cooperating(None):
            cache = stack.enter_context(empty_cache()) if cold else None
            started = perf_counter()
            with autocast(device, next(iter(optimizers.values())).dtype):
                task.prepare(part)
            preparing.append(perf_counter() - started)
            stored = sum(path.stat().st_size for path in cache.rglob("*.npz")) if cache else 0
    barrier()

    stepper, loading, learning, scoring = Stepper(model, optimizers, loader.split), [], [], []
    for step, keys in enumerate(repeat(next(iter(loader.order)), _STEPS)):
        started = perf_counter()
        batch = collate([few[key] for key in keys])
        loading.append(perf_counter() - started)
        dict(stepper.step(batch, StepSeed(0, 0, step)))  # which waits for a GPU
        learning.append(perf_counter() - started - loading[-1])
        if on_any([step > 0 and sum(learning[1:]) > _ENOUGH_SECONDS])[0]:
            break
    sample = from_z_up(batch.select(range(min(len(batch), _FEW))).to(device), task.up_axis)
    if not sample.is_dense:  # scenes, which are scored one by one
        sample = sample.select([0])
    for _ in range(2):
        started = perf_counter()
        task.backbone.frozen_features(sample).cpu()
        scoring.append((perf_counter() - started) / len(sample))

    load, learn, workers = median(loading), median_low(learning), loader.num_workers
    states = [state for optim in optimizers.values() for state in optim.optimizer.state.values()]
    return Costs(
        step_seconds=max(load / workers, learn) if workers else load + learn,
        prepare_seconds=max(0.0, preparing[2] - preparing[1]) / max(1, len(few) - len(parts[1])),
        score_seconds=min(scoring) + load / len(batch),
        held_bytes=_bytes(_held_by(task)) / len(few),
        cache_bytes=stored / len(few),
        model_bytes=_bytes(task.state_dict().values()),
        optimizer_bytes=_bytes(value for state in states for value in state.values()),
        trainings=1 + (len(folds_to_train(dataset)) if task.cross_validates else 0),
    )


def _held_by(task: Task) -> Iterator[Any]:
    """The caches that `prepare` may have filled: the task's attributes, and theirs."""
    for value in vars(task).values():
        yield value
        yield from getattr(value, "__dict__", {}).values()


def _bytes(values: Iterable[Any]) -> int:
    return sum(value.nbytes for value in values if isinstance(value, Tensor))


def in_words(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes < 2:
        return "about a minute" if minutes else "under a minute"
    return f"about {minutes} minutes" if minutes < 120 else f"about {minutes / 60:.1f} hours"
