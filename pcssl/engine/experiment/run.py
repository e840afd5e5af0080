"""Carrying out a plan of stages, and gathering its results."""

import gc
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from pathlib import Path

from pcssl.checkpoint import Checkpoint
from pcssl.errors import PcsslError
from pcssl.evaluation.statistics.repeats import CONTROL
from pcssl.runtime.collectives import all_gather_object, on_main
from pcssl.runtime.files import read_json, write_json, write_text
from pcssl.runtime.progress import log_to_file, logger

from ..config.tree import Tree
from ..hooks.validation import build_validation
from ..plan.stages import Stage, combine_metrics
from .cost_estimate import in_words, measure_costs
from .jobs import StageJob
from .record_file import RECORD
from .summary import conclude, describe_seen, report_run
from .trainer import StageTraining

_RESULTS = ("final.pth", "metrics.json", "report.html")


def run_jobs(
    tree: Tree,
    name: str,
    folder: Path,
    jobs: Sequence[StageJob],
    record: Callable[[], None],
) -> tuple[dict[str, float], str]:
    """Train and score what is not finished yet, then write the run's own three files.

    Args:
        record: Writes the run's record, on rank 0.

    Returns:
        The metrics, and the verdict if the config asks to `explain`.
    """
    trials = [list(trial) for _, trial in groupby(jobs, lambda job: job.stage.trial)]
    leakiest = max(jobs, key=lambda job: job.seen)
    finished = on_main(lambda: [job.is_finished() for job in jobs])
    open_jobs = [job for job, done in zip(jobs, finished, strict=True) if not done]
    if open_jobs or not on_main(lambda: all(job.is_scored() for job in jobs)):
        on_main(lambda: _require_no_results(folder))
    validations = {job: build_validation(job.stage, job.protocol, job.dataset) for job in open_jobs}
    if tree["explain"] and open_jobs:
        _log_duration(open_jobs)

    results = {}
    with ExitStack() as stack:
        for trial in trials:
            for job in trial:
                training = None
                if job in open_jobs:
                    training = StageTraining(job.stage, job.dataset)
                # Only now is anything written, so a run that cannot start leaves nothing behind.
                if job is jobs[0]:
                    on_main(record)
                    on_main(partial(_write_listings, folder, job))
                    stack.enter_context(log_to_file(folder / "run.log"))
                    _announce(folder, jobs, leakiest)
                if training is None:
                    logger.info(f"{job.stage.title}: finished already")
                else:
                    on_main(partial(job.stage.metrics_file.unlink, missing_ok=True))
                    training.run(job.protocol, validations.pop(job))
                    del training
                    gc.collect()  # a runner holds its model in cycles, and a teacher is gigabytes
                results[job.stage] = job.score()
            on_main(partial(_tidy, trial, trial is trials[0] or tree["keep_repeats"]))
        metrics = on_main(lambda: combine_metrics(_pooled(jobs, results)))
        verdict = on_main(lambda: conclude(list(results))) if tree["explain"] else ""
        on_main(lambda: _publish(folder, name, metrics, verdict, trials[0], leakiest))
    return metrics, verdict


def _pooled(
    jobs: Sequence[StageJob], results: Mapping[Stage, dict[str, float]]
) -> dict[Stage, dict[str, float]]:
    """The results by stage. Folds that a protocol pools give one result, under the first."""
    groups = defaultdict(list)
    for job in jobs:
        pools = job.protocol is not None and job.protocol.pools_folds
        trial = job.stage.trial._replace(fold=None) if pools else job.stage.trial
        groups[job.stage.name, trial].append(job)
    return {
        first.stage: first.protocol.pooled(
            [read_json(job.stage.details_file) for job in (first, *rest)]
        )
        if rest and first.protocol
        else results[first.stage]
        for first, *rest in groups.values()
    }


def _log_duration(jobs: Sequence[StageJob]) -> None:
    """Estimate the time, assuming that every stage has the speed of the first."""
    first, dataset = jobs[0].stage, jobs[0].dataset
    costs = measure_costs(first, dataset)
    duration = in_words(sum(costs.seconds(job.stage, len(job.dataset)) for job in jobs))
    if first.resume_files.present():
        duration += " or less"
    logger.info(
        f"Training will take {duration}: "
        f"{first.config['train_cfg']['max_epochs']} epochs of {dataset}"
        + (f", in each of {len(jobs)} stages." if len(jobs) > 1 else ".")
    )


def _write_listings(folder: Path, job: StageJob) -> None:
    for name, text in job.dataset.records().items():
        if not (folder / name).exists():
            write_text(folder / name, text)


def _announce(folder: Path, jobs: Sequence[StageJob], leakiest: StageJob) -> None:
    if without_folder := all_gather_object((folder / RECORD).is_file()).count(False):
        logger.info(
            f"{without_folder} of the ranks do not see {folder}. Without a shared disk, the run "
            "can resume only with this node as the first."
        )
    if jobs[0].stage.name == CONTROL and jobs[0].stage.is_output:
        logger.info(f"Only the stage {CONTROL} runs, so the plain keys hold scores from scratch.")
    if leakiest.seen:
        logger.warning(f"Warning: {describe_seen(leakiest.seen, leakiest.scored)}.")
    for overlap in dict.fromkeys(filter(None, (job.pretraining_overlap for job in jobs))):
        logger.warning(f"Warning: {overlap}.")


def _tidy(trial: Sequence[StageJob], keep_weights: bool) -> None:
    """Delete the resume files of a finished trial, and its weights unless they are kept."""
    for stage in (job.stage for job in trial):
        stage.resume_files.delete()
        if not keep_weights and stage.metrics_file.exists():  # which marks it as finished
            stage.final_file.unlink(missing_ok=True)


def _publish(
    folder: Path,
    name: str,
    metrics: dict[str, float],
    verdict: str,
    first: Sequence[StageJob],
    leakiest: StageJob,
) -> None:
    output = next(job for job in first if job.stage.is_output)
    kept = present_results(folder)  # of a finished run, and perhaps edited since
    if "final.pth" not in kept:
        Checkpoint.load(output.stage.final_file).save(folder / "final.pth", folder)
    if "metrics.json" not in kept:
        write_json(folder / "metrics.json", metrics)
    if "report.html" not in kept:
        logger.info("Drawing the report")
        stages = [(job.stage, job.dataset) for job in first]
        overlaps = describe_seen(leakiest.seen, leakiest.scored), output.pretraining_overlap
        seen = ". ".join(filter(None, overlaps))
        report_run(folder, name, metrics, verdict, stages, output.scored, seen)


def present_results(folder: Path) -> list[str]:
    """Those of a run's three results that exist. None of them is ever replaced."""
    return [name for name in _RESULTS if os.path.lexists(folder / name)]


def _require_no_results(folder: Path) -> None:
    if present := present_results(folder):
        raise PcsslError(
            f"{folder} has stages left to train or score, and their results would replace its "
            f"{', '.join(present)}. Move {'them' if present[1:] else 'it'} away, and resume again."
        )
