"""Telling the user what a run found."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pcssl.datasets import PointDataset
from pcssl.engine.run_folder import RECORD
from pcssl.engine.stages import Stage
from pcssl.runtime.files import read_json
from pcssl.runtime.progress import logger
from pcssl.visualization import RunView, StageView, write_report
from pcssl.visualization.report import scores_with_controls


def log_scores(metrics: Mapping[str, float]) -> None:
    if not metrics:
        logger.info("Nothing was scored: the data has no labels, or evaluation is off.")
    for score in scores_with_controls(metrics):
        logger.info(f"{score.key}: {score.trained}, untrained {score.untrained} ({score.gain})")


def report_run(
    folder: Path,
    name: str,
    metrics: Mapping[str, float],
    stages: Sequence[tuple[Stage, PointDataset]],
    scored: PointDataset | None,
) -> None:
    """Write `report.html` from one seed's stages and the data that each trained on."""
    views = {
        stage: StageView(stage.name, stage.final_file, read_json(stage.history_file), dataset)
        for stage, dataset in stages
    }
    output = next(view for stage, view in views.items() if stage.is_output)
    record = read_json(folder / RECORD)
    facts = {"Trained on": str(output.dataset)}
    if scored is not None:
        facts["Scored on"] = str(scored)
    facts["Seeds"] = ", ".join(map(str, record["seeds"]))
    facts["Ranks"] = f"{record['ranks']}, on {record['device']}"
    facts["Versions"] = ", ".join(
        f"{library} {number}" for library, number in record["versions"].items()
    )
    run = RunView(name, metrics, facts, list(views.values()), output, scored or output.dataset)
    write_report(run, folder / "report.html")
