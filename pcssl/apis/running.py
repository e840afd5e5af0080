"""Carrying out a plan of stages, and gathering its results."""

import gc
import shutil
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset
from pcssl.engine.config import Tree
from pcssl.engine.estimate import estimate_seconds, in_words
from pcssl.engine.preflight import check_stage
from pcssl.engine.run_folder import record_data, record_run
from pcssl.engine.stages import Stage, combine_metrics
from pcssl.engine.training import StageTraining, stage_dataset
from pcssl.evaluation import Protocol, SupervisedProtocol, build_protocol
from pcssl.evaluation.repeats import CONTROL
from pcssl.runtime.collectives import on_main
from pcssl.runtime.files import atomic_write, read_json, write_json
from pcssl.runtime.progress import log_to_file, logger

from .summary import conclude, describe_seen, report_run


@dataclass(frozen=True, eq=False)
class _Job:
    """A stage with its data."""

    stage: Stage
    dataset: PointDataset
    protocol: Protocol | None
    seen: int  # scored clouds that are also learned from

    @classmethod
    def prepare(cls, stage: Stage) -> "_Job":
        dataset, config = stage_dataset(stage), stage.config
        if not config["evaluation"]:
            return cls(stage, dataset, None, 0)
        protocol = build_protocol(config["evaluation"], config["preprocessing"])
        protocol.check(config["model"], dataset)
        return cls(stage, dataset, protocol, protocol.count_seen(dataset))

    @property
    def scored(self) -> PointDataset | None:
        return self.protocol.test if self.protocol else None

    def is_finished(self) -> bool:
        return self.stage.final_file.exists() or self.stage.metrics_file.exists()

    def score(self) -> dict[str, float]:
        stage, protocol = self.stage, self.protocol
        if protocol is None or self.scored is None:
            return {}
        if not on_main(stage.metrics_file.exists):
            logger.info(f"{stage.title}: scoring on {self.scored}")
            scores = protocol.score(Checkpoint.load(stage.final_file), str(stage.final_file))
            if isinstance(protocol, SupervisedProtocol) and protocol.best_on_test:
                best = max(
                    score for _, score in on_main(lambda: read_json(stage.history_file))["test"]
                )
                scores.metrics[f"best_epoch_on_test/{protocol.main_key}"] = best
            details = {**scores.details, "shared_with_train": self.seen}
            on_main(lambda: write_json(stage.details_file, details))
            on_main(lambda: write_json(stage.metrics_file, scores.metrics))
        return on_main(lambda: read_json(stage.metrics_file))


def run_plan(
    tree: Tree, name: str, folder: Path, plan: Sequence[Stage], overridden: Collection[str]
) -> tuple[dict[str, float], str]:
    """Train and score what is not finished yet, then write the run's own three files.

    Returns:
        The metrics, and the verdict if the config asks to `explain`.
    """
    # Whatever can be wrong with names and data shows now, not after hours of an earlier stage.
    for stage in plan:
        if stage.trial[1:] == plan[0].trial[1:]:
            check_stage(stage)
    jobs = [_Job.prepare(stage) for stage in plan]
    trials = [list(own) for _, own in groupby(jobs, lambda job: job.stage.trial)]
    leakiest = max(jobs, key=lambda job: job.seen)

    if tree["explain"]:
        _tell_duration([job for job in jobs if not on_main(job.is_finished)], overridden)

    results = {}
    with ExitStack() as stack:
        for trial in trials:
            for job in trial:
                finished = on_main(job.is_finished)
                training = None if finished else StageTraining(job.stage, job.dataset, overridden)
                # Only now is the folder taken, so a run that cannot start leaves nothing behind.
                if job is jobs[0]:
                    on_main(lambda: record_run(folder, tree))
                    on_main(partial(record_data, folder, job.dataset))
                    stack.enter_context(log_to_file(folder / "run.log"))
                    _announce(job.stage, leakiest)
                if training is None:
                    logger.info(f"{job.stage.title}: finished already")
                else:
                    training.run(job.protocol)
                del training
                gc.collect()  # a runner holds its model in cycles, and a teacher can take gigabytes
                results[job.stage] = job.score()
            if trial is not trials[0] and not tree["keep_repeats"]:
                on_main(partial(_drop_weights, trial))
        metrics = combine_metrics(results)
        verdict = on_main(lambda: conclude(plan)) if tree["explain"] else ""
        on_main(lambda: _publish(folder, name, metrics, verdict, trials[0], leakiest))
    return metrics, verdict


def _tell_duration(jobs: Sequence[_Job], overridden: Collection[str]) -> None:
    if not jobs:
        return
    first = jobs[0].stage
    duration = in_words(estimate_seconds([(job.stage, job.dataset) for job in jobs], overridden))
    logger.info(
        f"Training will take {duration}{' or less' * first.resume_file.exists()}: "
        f"{first.config['train_cfg']['max_epochs']} epochs of {jobs[0].dataset}"
        + (f", in each of {len(jobs)} stages." if len(jobs) > 1 else ".")
    )


def _announce(first: Stage, leakiest: _Job) -> None:
    if first.name == CONTROL and first.is_output:
        logger.info(f"Only the stage {CONTROL} runs, so the plain keys hold scores from scratch.")
    if leakiest.seen:
        logger.warning(f"Warning: {describe_seen(leakiest.seen, leakiest.scored)}.")


def _drop_weights(trial: Sequence[_Job]) -> None:
    for job in trial:
        if job.stage.metrics_file.exists():  # which then marks the stage as finished
            job.stage.final_file.unlink(missing_ok=True)


def _publish(
    folder: Path,
    name: str,
    metrics: dict[str, float],
    verdict: str,
    first: Sequence[_Job],
    leakiest: _Job,
) -> None:
    output = next(job for job in first if job.stage.is_output)
    with output.stage.final_file.open("rb") as source, atomic_write(folder / "final.pth") as target:
        shutil.copyfileobj(source, target)
    write_json(folder / "metrics.json", metrics)
    logger.info("Drawing the report")
    stages = [(job.stage, job.dataset) for job in first]
    seen = describe_seen(leakiest.seen, leakiest.scored)
    report_run(folder, name, metrics, verdict, stages, output.scored, seen)
