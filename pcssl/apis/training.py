"""A whole run: every stage at every seed, then the results."""

import gc
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pcssl.checkpoint import Checkpoint
from pcssl.engine.config import Tree
from pcssl.engine.preflight import check_stage
from pcssl.engine.run_folder import check_resumable, choose_folder, record_run, run_holding
from pcssl.engine.stages import Stage, combine_metrics, plan_stages, shorten
from pcssl.engine.training import StageTraining, stage_dataset
from pcssl.errors import PcsslError
from pcssl.evaluation import ProbeProtocol
from pcssl.runtime.collectives import on_main, process_group
from pcssl.runtime.files import atomic_write, read_json, write_json
from pcssl.runtime.memory import keep_freed_memory
from pcssl.runtime.progress import log_to_file, logger

from .options import absolute, configure
from .summary import log_scores, report_run


def train(
    config: str | Path,
    *,
    work_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    pretrained: str | Path | None = None,
    seeds: Sequence[int] | None = None,
    amp: str | None = None,
    resume: bool | str | Path = False,
    dry_run: bool = False,
    launcher: str = "none",
) -> dict[str, float]:
    """Run a config, and return its `metrics.json`. The options are those of `pcssl train`."""
    keep_freed_memory()
    with process_group(launcher):
        tree, name = configure(config, cfg_options, data)
        given = {
            "pretrained": pretrained and absolute(pretrained),
            "seeds": seeds and list(seeds),
            "amp": amp,
        }
        tree |= {key: value for key, value in given.items() if value is not None}
        if dry_run:
            if resume:
                raise PcsslError("--dry-run starts afresh and keeps nothing. Leave out --resume.")
            with TemporaryDirectory() as scratch:
                folder = on_main(lambda: Path(scratch))
                _run(tree, name, folder, [shorten(stage) for stage in plan_stages(tree, folder)])
            logger.info(
                "The dry run passed: a few steps of every stage, and evaluation. Nothing was kept."
            )
            return {}
        wanted = work_dir or tree["work_dir"]
        if not isinstance(resume, bool) and resume != "auto":
            wanted = run_holding(Path(resume), wanted)
        folder = on_main(lambda: choose_folder(wanted, name, bool(resume)))
        if resume:
            on_main(lambda: check_resumable(folder, tree))
        metrics = _run(tree, name, folder, plan_stages(tree, folder))
        log_scores(metrics)
        logger.info(f"Wrote final.pth, metrics.json and report.html to {folder}")
        return metrics


def _run(tree: Tree, name: str, folder: Path, plan: Sequence[Stage]) -> dict[str, float]:
    # Whatever can be wrong with names and data shows now, not after hours of an earlier stage.
    first_seed = [stage for stage in plan if stage.run_seed == plan[0].run_seed]
    for stage in first_seed:
        check_stage(stage)
    datasets = {stage.name: stage_dataset(stage) for stage in first_seed}
    protocols = {
        stage.name: ProbeProtocol(stage.config["evaluation"], stage.config["preprocessing"])
        for stage in first_seed
        if stage.config["evaluation"]
    }

    results = {}
    with ExitStack() as stack:
        for stage in plan:
            dataset = datasets[stage.name]
            finished = on_main(stage.final_file.exists)
            training = None if finished else StageTraining(stage, dataset)
            # Only now is the folder taken, so a run that cannot start leaves nothing in the way.
            if stage is plan[0]:
                on_main(lambda: record_run(folder, tree))
                stack.enter_context(log_to_file(folder / "run.log"))
            if training is None:
                logger.info(f"{stage.name}: finished already")
            else:
                logger.info(f"{stage.name}: seed {stage.run_seed}, {dataset}, in {stage.folder}")
                training.run()
            del training
            gc.collect()  # a runner holds its model in cycles, and a teacher can take gigabytes
            results[stage] = _score(stage, protocols.get(stage.name))

        metrics = combine_metrics(results)
        output = next(stage for stage in first_seed if stage.is_output)
        scored = protocols[output.name].test if output.name in protocols else None

        def publish() -> None:
            with (
                output.final_file.open("rb") as source,
                atomic_write(folder / "final.pth") as target,
            ):
                shutil.copyfileobj(source, target)
            write_json(folder / "metrics.json", metrics)
            logger.info("Drawing the report")
            report_run(
                folder,
                name,
                metrics,
                [(stage, datasets[stage.name]) for stage in first_seed],
                scored,
            )

        on_main(publish)
    return metrics


def _score(stage: Stage, protocol: ProbeProtocol | None) -> dict[str, float]:
    if protocol is None or protocol.test is None:
        return {}
    if not on_main(stage.metrics_file.exists):
        logger.info(f"{stage.name}: scoring on {protocol.test}")
        metrics = protocol.score(Checkpoint.load(stage.final_file), str(stage.final_file))
        on_main(lambda: write_json(stage.metrics_file, metrics))
    return on_main(lambda: read_json(stage.metrics_file))
