"""Trying a run in brief, and telling what the whole of it will take."""

import gc
import platform
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch

from pcssl.engine.config.tree import Tree
from pcssl.engine.experiment.cost_estimate import Costs, count_steps, in_words, measure_costs
from pcssl.engine.experiment.jobs import StageJob, prepare_jobs
from pcssl.engine.experiment.run import run_jobs
from pcssl.engine.experiment.run_record import record_run
from pcssl.engine.plan.stages import first_trials, plan_stages, shorten
from pcssl.runtime.cache import cache_dir
from pcssl.runtime.collectives import all_gather_object, on_main, world_size
from pcssl.runtime.memory import peak_memory
from pcssl.runtime.progress import logger


def dry_run(tree: Tree, name: str) -> dict[str, float]:
    """Read all data, run a few steps of every stage and of evaluation, and return estimates."""
    with TemporaryDirectory() as scratch:
        folder = on_main(lambda: Path(scratch))
        plan = plan_stages(tree, folder)
        jobs, _ = prepare_jobs(plan)
        brief = tree | {"explain": False, "keep_repeats": True}
        short, _ = prepare_jobs(shorten(plan))
        run_jobs(brief, name, folder, short, lambda: record_run(folder, tree))
        measured, costs = first_trials(plan), {}
        for job in (job for job in jobs if job.stage in measured):
            logger.info(f"{job.stage.title}: timing a few steps")
            costs[_key(job)] = measure_costs(job.stage, job.dataset, cold=True)
            gc.collect()
    logger.info(
        "The dry run passed: all data can be read, and every stage and its evaluation run. Nothing "
        f"was kept. Estimates for {world_size()} {'ranks' if world_size() > 1 else 'rank'}, "
        "from an empty cache:"
    )
    estimates = _time(jobs, costs) | _memory(jobs, costs)
    return on_main(lambda: estimates | _disk(jobs, costs, tree))


def _key(job: StageJob) -> tuple[str, str]:
    """The case and stage. Its seeds and folds all cost the same."""
    return job.stage.trial.case, job.stage.name


def _time(jobs: Sequence[StageJob], costs: Mapping[tuple[str, str], Costs]) -> dict[str, float]:
    total = 0.0
    for kind, cost in costs.items():
        alike = [job for job in jobs if _key(job) == kind]
        seconds = sum(cost.seconds(job.stage, len(job.dataset), _scored(job)) for job in alike)
        steps = sum(count_steps(job.stage, len(job.dataset)) for job in alike)
        title = "/".join(filter(None, kind))
        logger.info(f"  {title}: {steps:,} steps of {cost.step_seconds:.2g} s, {in_words(seconds)}")
        total += seconds
    logger.info(f"  Time: {in_words(total)}, besides fitting probes and drawing the report")
    return {"seconds": total}


def _scored(job: StageJob) -> int:
    """How many samples pass the network outside of training steps."""
    config = job.stage.config
    epochs, watched = config["train_cfg"]["max_epochs"], config["default_hooks"].get("collapse")
    each_epoch = min(len(job.dataset), watched.get("samples", 0)) * world_size() if watched else 0
    measured = epochs // (watched or {}).get("interval", 1)
    return measured * each_epoch + (job.protocol.count_passed(epochs) if job.protocol else 0)


def _memory(jobs: Sequence[StageJob], costs: Mapping[tuple[str, str], Costs]) -> dict[str, float]:
    # Joining the prepared pieces takes as much again, for a moment.
    held = max(2 * costs[_key(job)].held_bytes * len(job.dataset) for job in jobs)
    needed, total = max(all_gather_object(peak_memory())) + held, psutil.virtual_memory().total
    logger.info(
        f"  Memory: {_size(needed)} for each rank, of {_size(total)}, besides loader workers"
    )
    if needed * all_gather_object(platform.node()).count(platform.node()) > total:
        logger.warning(
            "Warning: that will not fit. Lower train_cfg.micro_batch_size, model.pictures.size, "
            "dataset.limit or the number of ranks on a node."
        )
    if not torch.cuda.is_available():
        return {"memory_bytes": needed}
    reserved = max(all_gather_object(torch.cuda.max_memory_reserved()))
    logger.info(f"  GPU memory: {_size(reserved)}, of {_size(torch.cuda.mem_get_info()[1])}")
    return {"memory_bytes": needed, "gpu_memory_bytes": reserved}


def _disk(
    jobs: Sequence[StageJob], costs: Mapping[tuple[str, str], Costs], tree: Tree
) -> dict[str, float]:
    first = [job for job in jobs if job.stage.trial == jobs[0].stage.trial]
    models = [costs[_key(job)].model_bytes for job in (jobs if tree["keep_repeats"] else first * 2)]
    states = [costs[_key(job)].model_bytes + costs[_key(job)].optimizer_bytes for job in first]
    # Each stage keeps two resume states, and a third is written before the oldest goes.
    run = sum(models) + max(models) + 2 * sum(states) + max(states)
    cache = sum({_key(j): costs[_key(j)].cache_bytes * len(j.dataset) for j in jobs}.values())
    places = {"run folder": (run, tree["work_dir"] or "."), "cache": (cache, cache_dir())}
    for title, (needed, place) in places.items():
        path = Path(str(place)).expanduser().absolute()
        free = shutil.disk_usage(next(filter(Path.exists, (path, *path.parents)))).free
        logger.info(f"  Disk for the {title}: {_size(needed)}, of {_size(free)} free")
        if needed > free:
            logger.warning(f"Warning: that will not fit in {path}.")
    return {"disk_bytes": run, "cache_bytes": cache}


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
