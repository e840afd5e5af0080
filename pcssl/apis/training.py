"""A whole run: every stage of every trial, then the results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pcssl.datasets import reusing_datasets
from pcssl.engine.adapting import adapt
from pcssl.engine.run_folder import check_resumable, choose_folder, run_holding
from pcssl.engine.stages import plan_stages, shorten
from pcssl.errors import PcsslError
from pcssl.runtime.collectives import on_main, process_group
from pcssl.runtime.memory import keep_freed_memory
from pcssl.runtime.progress import logger

from .options import configure
from .running import run_plan
from .summary import log_scores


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
    with process_group(launcher), reusing_datasets():
        overrides = {**(cfg_options or {}), **({"pretrained": pretrained} if pretrained else {})}
        tree, name = configure(config, overrides, data)
        given = {"seeds": seeds and list(seeds), "amp": amp}
        tree |= {key: value for key, value in given.items() if value is not None}
        if dry_run:
            if resume:
                raise PcsslError("--dry-run starts afresh and keeps nothing. Leave out --resume.")
            tree = adapt(tree, overrides) | {"explain": False}
            with TemporaryDirectory() as scratch:
                folder = on_main(lambda: Path(scratch))
                run_plan(tree, name, folder, shorten(plan_stages(tree, folder)), overrides)
            logger.info(
                "The dry run passed: a few steps of every stage, and evaluation. Nothing was kept."
            )
            return {}
        wanted = work_dir or tree["work_dir"]
        if not isinstance(resume, bool) and resume != "auto":
            wanted = run_holding(Path(resume), wanted)
        folder = on_main(lambda: choose_folder(wanted, name, bool(resume)))
        tree = adapt(tree, overrides)
        if resume:
            on_main(lambda: check_resumable(folder, tree))
        metrics, verdict = run_plan(tree, name, folder, plan_stages(tree, folder), overrides)
        log_scores(metrics)
        logger.info(f"Wrote final.pth, metrics.json and report.html to {folder}")
        if verdict:
            logger.info(verdict)
        return metrics
