"""How long a run will take, from a few steps of a model that is then thrown away."""

from collections.abc import Collection, Sequence
from itertools import chain, islice, repeat
from statistics import median
from time import perf_counter

from mmengine import DefaultScope
from mmengine.optim import build_optim_wrapper

from pcssl.datasets import PointDataset
from pcssl.datasets.loading import collate
from pcssl.datasets.subsets import limited
from pcssl.runtime.devices import autocast, default_device
from pcssl.runtime.randomness import BatchGenerator

from .stages import Stage
from .training import StageTraining

_STEPS = 6


def estimate_seconds(
    work: Sequence[tuple[Stage, PointDataset]], overridden: Collection[str]
) -> float:
    """For training these stages from their start, all at the pace of the first."""
    stage, dataset = work[0]
    device, batch_size = default_device(), stage.config["train_dataloader"]["batch_size"]
    few = limited(dataset, batch_size + 16)
    if len(set(few.class_names())) == 1:  # which a classifier would refuse
        few = dataset
    trial = StageTraining(stage, few, overridden)
    task = trial.task.to(device).train()
    settings = {**stage.config["optim_wrapper"], "amp": stage.config["amp"]}
    settings.pop("paramwise_cfg", None)  # which costs no time, and logs a line for every tensor
    with DefaultScope.overwrite_default_scope("pcssl"):
        wrapper = build_optim_wrapper(task, settings)

    # Only the difference grows with the data. The first pass also compiles and loads.
    parts, preparing = [limited(few, 8), limited(few, 16), few], []
    for part in parts:
        started = perf_counter()
        with autocast(device, wrapper.dtype):
            task.prepare(part)
        preparing.append(perf_counter() - started)
    per_cloud = max(0.0, preparing[2] - preparing[1]) / max(1, len(few) - len(parts[1]))

    loading, learning = [], []
    for keys in islice(chain.from_iterable(repeat(trial.loader.batch_sampler or ())), _STEPS):
        started = perf_counter()
        batch = collate([few[key] for key in keys])
        loaded = perf_counter()
        generator = BatchGenerator(0, batch.indices, device=device)
        data = {"batch": batch.to(device), "generator": generator}
        task.train_step(data, wrapper)["loss"].item()  # which waits for a GPU
        loading.append(loaded - started)
        learning.append(perf_counter() - loaded)
    load, learn, workers = median(loading), median(learning), trial.loader.num_workers
    step = max(load / workers, learn) if workers else load + learn
    return sum(
        len(own) * per_cloud
        + each.config["train_cfg"]["max_epochs"] * max(1, len(own) // batch_size) * step
        for each, own in work
    )


def in_words(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes < 2:
        return "about a minute" if minutes else "under a minute"
    return f"about {minutes} minutes" if minutes < 120 else f"about {minutes / 60:.1f} hours"
