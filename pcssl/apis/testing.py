"""Scoring a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcssl.checkpoint import Checkpoint
from pcssl.engine.run_folder import choose_folder
from pcssl.engine.stages import plan_stages
from pcssl.errors import PcsslError
from pcssl.evaluation import ProbeProtocol
from pcssl.runtime.collectives import on_main, process_group
from pcssl.runtime.files import write_json
from pcssl.runtime.progress import logger

from .options import configure
from .summary import log_scores


def test(
    config: str | Path,
    checkpoint: str | Path,
    *,
    work_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
    launcher: str = "none",
) -> dict[str, float]:
    """Score `checkpoint` by the config's `evaluation`, and write `metrics.json` to a new folder.

    The encoder and its preprocessing are the checkpoint's, whatever model the config names.
    """
    with process_group(launcher):
        tree, name = configure(config, cfg_options, data)
        stored = Checkpoint.load(checkpoint)
        folder = on_main(lambda: choose_folder(work_dir or tree["work_dir"], f"{name}_test"))
        stage = next(stage for stage in plan_stages(tree, folder) if stage.is_output)
        if not stage.config["evaluation"]:
            raise PcsslError(f"{config} has no evaluation. Use a config with labelled data.")
        protocol = ProbeProtocol(stage.config["evaluation"], stored.preprocessing)
        if protocol.test is None:
            raise PcsslError(
                "The data has no classes to tell apart. Pass --data PATH with labelled data."
            )
        metrics = protocol.score(stored, str(checkpoint))
        on_main(lambda: write_json(folder / "metrics.json", metrics))
        log_scores(metrics)
        logger.info(f"Wrote {folder / 'metrics.json'}")
        return metrics
