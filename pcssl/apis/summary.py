"""Telling the user what a run found."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pcssl.datasets import PointDataset
from pcssl.engine.run_folder import RECORD
from pcssl.engine.stages import Stage
from pcssl.evaluation.repeats import CONTROL, score_rows
from pcssl.runtime.files import read_json
from pcssl.runtime.progress import logger
from pcssl.visualization import RunView, StageView, write_report


def log_scores(metrics: Mapping[str, float]) -> None:
    if not metrics:
        logger.info("Nothing was scored: the data has no labels, or evaluation is off.")
    for row in score_rows(metrics):
        control = row.control and f", {row.control_name} {row.control} ({row.gain})"
        logger.info(f"{row.key}: {row.value}{control}")


def describe_seen(count: int, scored: PointDataset | None) -> str:
    if not count:
        return "No scored cloud holds the same points as a training cloud"
    return f"{count} of the {scored} are also in the training data, which flatters the scores"


def report_run(
    folder: Path,
    name: str,
    metrics: Mapping[str, float],
    stages: Sequence[tuple[Stage, PointDataset]],
    scored: PointDataset | None,
    seen: str,
) -> None:
    """Write `report.html` from one trial's stages and the data that each trained on."""
    views = {
        stage: StageView(
            stage.name,
            stage.final_file,
            read_json(stage.history_file),
            read_json(stage.details_file) if stage.details_file.exists() else {},
            dataset,
            stage.is_control,
        )
        for stage, dataset in stages
    }
    output = next(view for stage, view in views.items() if stage.is_output)
    record = read_json(folder / RECORD)
    facts = {"Trained on": str(output.dataset)}
    if scored is not None:
        facts["Scored on"] = str(scored)
        facts["Shared clouds"] = seen
    first = next(stage for stage in views if stage.is_output)
    facts["Backbone"] = output.checkpoint.model["backbone"]["type"]
    if first.config["pretrained"] and first.name != CONTROL:
        facts["Started from"] = Path(first.config["pretrained"]).as_posix()
    selects = (first.config["evaluation"] or {}).get("select_on")
    facts["Weights"] = f"Of the best epoch on {selects}" if selects else "Of the last epoch"
    if len(first.place.parts) > 1:
        facts["Pictures"] = f"Of {first.place.parent.as_posix()}"
    facts["Seeds"] = ", ".join(map(str, record["seeds"]))
    facts["Ranks"] = f"{record['ranks']}, on {record['device']}"
    facts["Versions"] = ", ".join(
        f"{library} {number}" for library, number in record["versions"].items()
    )
    run = RunView(name, metrics, facts, list(views.values()), output, scored or output.dataset)
    write_report(run, folder / "report.html")
