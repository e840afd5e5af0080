"""A whole run: every stage of every trial, then the results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pcssl.datasets import reusing_datasets
from pcssl.engine.config.loading import find_config
from pcssl.engine.config.overrides import with_flags
from pcssl.engine.config.precision import with_real_precision
from pcssl.engine.config.provenance import chosen_keys
from pcssl.engine.config.tree import Tree
from pcssl.engine.experiment.auto import adapt
from pcssl.engine.experiment.data_manifest import check_same_data, record_data
from pcssl.engine.experiment.jobs import prepare_jobs
from pcssl.engine.experiment.pretrained import with_pretrained_backbones
from pcssl.engine.experiment.record_file import RECORD, holds_request_only, read_record
from pcssl.engine.experiment.run import present_results, run_jobs
from pcssl.engine.experiment.run_record import (
    check_resumable,
    differences,
    in_recorded_order,
    record_run,
)
from pcssl.engine.experiment.summary import log_scores
from pcssl.engine.experiment.work_dir import Request, claimed_folder, run_holding
from pcssl.engine.plan.stages import plan_stages, score_kinds_of
from pcssl.errors import PcsslError
from pcssl.runtime.cache import fingerprint
from pcssl.runtime.collectives import on_main
from pcssl.runtime.faults import explained_faults
from pcssl.runtime.launching import process_group
from pcssl.runtime.memory import keep_freed_memory
from pcssl.runtime.progress import log_level, logger

from . import dry_run as dry
from .options import configure


def train(
    config: str | Path,
    *,
    work_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    data: str | Path | Sequence[str | Path] | None = None,
    pretrained: str | Path | None = None,
    seeds: Sequence[int] | None = None,
    amp: str | None = None,
    resume: bool | str | Path = False,
    dry_run: bool = False,
    launcher: str = "none",
) -> dict[str, float]:
    """Run a config, and return its `metrics.json`, or a dry run's estimates.

    The options are those of `pcssl train`.
    """
    keep_freed_memory()
    if dry_run and resume:
        raise PcsslError("--dry-run starts afresh and keeps nothing. Leave out --resume.")
    with explained_faults(), process_group(launcher) as job, reusing_datasets():
        flags = {"pretrained": pretrained, "seeds": seeds and list(seeds), "amp": amp}
        overrides = with_flags(cfg_options, flags)
        tree, name = configure(config, overrides, data, work_dir)
        chosen = chosen_keys(find_config(config), overrides)
        if dry_run:  # whose log lines are its result, whatever log_level is
            return dry.dry_run(_as_it_runs(adapt(tree, chosen), chosen), name)
        wanted = tree["work_dir"]
        if not isinstance(resume, bool) and resume != "auto":
            wanted = on_main(lambda: run_holding(Path(resume), tree["work_dir"]))
        request = Request(wanted, name, bool(resume), job, fingerprint(repr(tree))[:16])
        with log_level(tree["log_level"]), claimed_folder(request) as folder:
            return _train_in(folder, tree, request, chosen, set(overrides))


def _as_it_runs(adapted: Tree, chosen: set[str], started_with: Tree | None = None) -> Tree:
    return with_real_precision(with_pretrained_backbones(adapted, chosen), started_with)


def _train_in(
    folder: Path, configured: Tree, request: Request, chosen: set[str], overridden: set[str]
) -> dict[str, float]:
    earlier = on_main(lambda: read_record(folder) if (folder / RECORD).is_file() else None)
    started_by = earlier["versions"].get("pcssl") if earlier else None
    configured = in_recorded_order(configured, earlier["config"]) if earlier else configured
    if earlier is not None and holds_request_only(earlier):
        # That run began with its config file's backbone replaced, and must go on so.
        comparable = adapt(configured, overridden, started_by)
        tree = _as_it_runs(comparable, chosen=set())
    else:
        started_with = earlier["config"] if earlier else None
        comparable = tree = _as_it_runs(adapt(configured, chosen, started_by), chosen, started_with)
    # Settings derived from the data, such as the voxel size, are compared after the data itself,
    # so that the error names the changed file. All others are compared before any file is read.
    derived = differences(configured, comparable)
    on_main(lambda: check_resumable(folder, comparable, ignored=derived))
    jobs, data = prepare_jobs(plan_stages(tree, folder))
    on_main(lambda: check_same_data(folder, data))
    on_main(lambda: check_resumable(folder, comparable))

    def record() -> None:
        job = {"names": request.job.names, "config": request.digest}
        record_run(folder, tree | {"work_dir": None}, job)
        record_data(folder, data)

    kept = on_main(lambda: present_results(folder))
    metrics, verdict = run_jobs(tree, request.name, folder, jobs, record)
    log_scores(metrics, score_kinds_of(job.stage for job in jobs))
    if kept:
        logger.info(
            f"Left as found in {folder}: {', '.join(kept)}. Delete one to have it written again."
        )
    else:
        logger.info(f"Wrote final.pth, metrics.json and report.html to {folder}")
    if verdict:
        logger.info(verdict)
    return metrics
