"""Telling the user what a run found."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcssl.datasets import PointDataset
from pcssl.datasets.transforms import Preprocessing
from pcssl.evaluation import Protocol, ScoreKind, Scores
from pcssl.evaluation.metrics.direction import kind_of
from pcssl.evaluation.statistics.repeats import CONTROL, score_rows
from pcssl.evaluation.statistics.verdict import verdict as verdict_on_shares
from pcssl.evaluation.statistics.verdict import (
    verdict_on_blocks,
    verdict_on_forest,
    verdict_on_forest_shares,
    verdict_on_values,
)
from pcssl.runtime.devices import precision_name
from pcssl.runtime.files import read_json
from pcssl.runtime.progress import logger
from pcssl.visualization import RunView, StageView, write_report, write_test_report

from ..plan.stages import Stage, score_kinds_of
from ..runner.loops import SKIPPED
from .record_file import read_record

_MAX_LINES = 24


def log_scores(metrics: Mapping[str, float], kinds: Mapping[str, ScoreKind]) -> None:
    if not metrics:
        logger.info("Nothing was scored: the data has no labels, or evaluation is off.")
    rows = score_rows(metrics, kinds)
    for row in rows[:_MAX_LINES]:
        control = row.control and f", {row.control_name} {row.control} ({row.gain})"
        direction = "" if kind_of(row.key, kinds).higher_is_better else "; lower is better"
        logger.info(f"{row.key}: {row.value}{control}{direction}")
    if rows[_MAX_LINES:]:
        logger.info(f"and {len(rows) - _MAX_LINES} more in metrics.json")


def describe_seen(count: int, scored: PointDataset | None) -> str:
    if not count:
        return "No scored cloud holds the same points as a training cloud"
    return f"{count} of the {scored} are also in the training data, which flatters the scores"


def conclude(plan: Sequence[Stage]) -> str:
    """Whether the model beats the forest and pre-training helped: in the first case, all seeds."""
    case = [stage for stage in plan if stage.trial.case == plan[0].trial.case]
    of_model = _details(stage for stage in case if stage.is_output)
    return " ".join(filter(None, [judge_against_forest(of_model), _judge_pretraining(case)]))


def judge_against_forest(of_model: Sequence[Mapping[str, Any]]) -> str:
    """From the details of each seed. Empty if no forest was scored."""
    forests = [details.get("members", {}).get("forest", {}) for details in of_model]
    if right := _mean_over_seeds(forests, "right"):
        return verdict_on_forest_shares(_mean_over_seeds(of_model, "right"), right)
    blocks = _of_every_seed(forests, "blocks")
    return verdict_on_forest(_of_every_seed(of_model, "blocks"), blocks) if blocks else ""


def _judge_pretraining(case: Sequence[Stage]) -> str:
    outputs = [stage for stage in case if stage.is_output]
    of_model, of_control = _details(outputs), _details(stage for stage in case if stage.is_control)
    if blocks := _of_every_seed(of_model, "blocks"):
        if control_blocks := _of_every_seed(of_control, "blocks"):
            return verdict_on_blocks(blocks, control_blocks, "from scratch")
        if control_blocks := _of_every_seed(of_model, "untrained_blocks"):
            return verdict_on_blocks(blocks, control_blocks, "untrained, under the same probe")
    right = _mean_over_seeds(of_model, "right")
    if control := _mean_over_seeds(of_control, "right"):
        return verdict_on_shares(right, control, "from scratch")
    if control := _mean_over_seeds(of_model, "untrained_right"):
        return verdict_on_shares(right, control, "untrained, under the same probe")
    if of_control and "per_cloud" in of_control[0]:
        key = next(iter(of_control[0]["per_cloud"]))
        values, control = (
            _mean_over_seeds([details["per_cloud"] for details in seeds], key)
            for seeds in (of_model, of_control)
        )
        kind = kind_of(key, score_kinds_of(outputs))
        return verdict_on_values(values, control, "from scratch", key, kind)
    if of_control:
        return "This protocol scores no single clouds. Judge by the gain's interval over --seeds."
    if outputs[0].name == CONTROL:
        return "Nothing was pre-trained. Pass --pretrained CHECKPOINT to see whether that helps."
    if outputs[0].config["pretrained"]:
        return "Without held-out files and a control, nothing tells whether pre-training helped."
    has_windows = Preprocessing(outputs[0].config["preprocessing"]).window is not None
    recipe = "semantic_segmentation/folder or detection" if has_windows else "classification"
    return (
        "There are no labels to tell whether pre-training helped. To find out, run pcssl train "
        f"{recipe}/folder with labelled --data and this final.pth as --pretrained."
    )


def _details(stages: Iterable[Stage]) -> list[dict[str, Any]]:
    return [read_json(stage.details_file) for stage in stages if stage.details_file.exists()]


def _of_every_seed(seeds: Sequence[Mapping[str, Any]], key: str) -> list[Any]:
    """Empty unless all have the `key`."""
    return [details[key] for details in seeds] if all(key in seed for seed in seeds) else []


def _mean_over_seeds(seeds: Sequence[Mapping[str, Any]], key: str) -> list[float]:
    """For each cloud, the mean of its values under `key`. Empty if there are none."""
    values = [details[key] for details in seeds if key in details]
    return np.mean(values, axis=0).tolist() if values else []


def report_run(
    folder: Path,
    name: str,
    metrics: Mapping[str, float],
    verdict: str,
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
    record = read_record(folder)
    facts = {"Trained on": str(output.dataset)}
    if scored is not None:
        facts["Scored on"] = str(scored)
        facts["Shared clouds"] = seen
    first = next(stage for stage in views if stage.is_output)
    facts["Backbone"] = output.checkpoint.model["backbone"]["type"]
    if first.config["pretrained"] and first.name != CONTROL:
        facts["Started from"] = _short_name(Path(first.config["pretrained"]))
    facts["Training precision"] = precision_name(first.config["amp"])
    selects = (first.config["evaluation"] or {}).get("select_on")
    facts["Weights"] = f"Of the best epoch on {selects}" if selects else "Of the last epoch"
    if len(first.place.parts) > 1:
        facts["Pictures"] = f"Of {first.place.parent.as_posix()}"
    skipped = {view.name: len(view.history.get(SKIPPED, ())) for view in views.values()}
    if counts := [f"{count} in {name}" for name, count in skipped.items() if count]:
        facts["Steps skipped as not finite"] = f"{', '.join(counts)}; run.log names their samples"
    facts["Seeds"] = ", ".join(map(str, record["seeds"]))
    facts |= _machine(record)
    shown, kinds = scored or output.dataset, score_kinds_of(views)
    run = RunView(name, metrics, facts, list(views.values()), output, shown, verdict, kinds)
    write_report(run, folder / "report.html")


def report_test(
    folder: Path,
    name: str,
    checkpoint: Path,
    scores: Scores,
    protocol: Protocol,
    overlaps: Mapping[str, str],
    kinds: Mapping[str, ScoreKind],
) -> None:
    """`overlaps` has a sentence, by its title, for each set of data that held scored clouds."""
    assert protocol.test is not None
    view = StageView("test", checkpoint, {}, scores.details, protocol.test)
    facts = {"Checkpoint": _short_name(checkpoint), "Scored on": str(view.dataset), **overlaps}
    facts |= _machine(read_record(folder))
    verdict = judge_against_forest([scores.details])
    run = RunView(name, scores.metrics, facts, [view], view, view.dataset, verdict, kinds)
    write_test_report(run, folder / "report.html", protocol.panels(view.checkpoint))


def _short_name(checkpoint: Path) -> str:
    """The file's name and its folder's. A report is passed on, so it shows no full path."""
    return Path(checkpoint.parent.name, checkpoint.name).as_posix()


def _machine(record: Mapping[str, Any]) -> dict[str, str]:
    versions = (f"{library} {number}" for library, number in record["versions"].items())
    return {"Ranks": f"{record['ranks']}, on {record['device']}", "Versions": ", ".join(versions)}
