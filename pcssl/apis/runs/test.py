"""Scoring a checkpoint."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import reusing_datasets
from pcssl.engine.config.loading import find_config
from pcssl.engine.config.tree import Tree, layers, merge
from pcssl.engine.experiment.auto import adapt_for_test
from pcssl.engine.experiment.data_manifest import check_ranks_have_same_data
from pcssl.engine.experiment.jobs import describe_pretraining_overlap
from pcssl.engine.experiment.record_file import TESTED
from pcssl.engine.experiment.run_record import record_run
from pcssl.engine.experiment.summary import (
    describe_seen,
    judge_against_forest,
    log_scores,
    report_test,
)
from pcssl.engine.experiment.trainer import stage_dataset
from pcssl.engine.experiment.work_dir import Request, claimed_folder
from pcssl.engine.plan.effects import idle_overrides, in_scoring
from pcssl.engine.plan.stages import Stage, plan_stages
from pcssl.errors import PcsslError
from pcssl.evaluation import Protocol, SupervisedProtocol, build_protocol, score_kinds
from pcssl.runtime.collectives import on_main
from pcssl.runtime.faults import explained_faults
from pcssl.runtime.files import write_json
from pcssl.runtime.launching import process_group
from pcssl.runtime.progress import log_level, logger

from .options import DataRoots, absolute_source, configure


def test(
    config: str | Path,
    checkpoint: str | Path,
    *,
    work_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    data: DataRoots | None = None,
    launcher: str = "none",
) -> dict[str, float]:
    """Score `checkpoint` by the config's `evaluation`, into a new folder, with a report.

    The model and its preprocessing are the checkpoint's, whatever the config names. Of several
    cases, seeds or folds, the first is scored.
    """
    with explained_faults(), process_group(launcher), reusing_datasets(), ExitStack() as stack:
        tree, name = configure(config, cfg_options or {}, data, work_dir)
        stack.enter_context(log_level(tree["log_level"]))
        if idle := idle_overrides(find_config(config), cfg_options or {}, in_scoring):
            logger.warning(
                f"Warning: {', '.join(idle)} can have no effect on these scores, which take the "
                "model and its preprocessing from the checkpoint."
            )
        stored = Checkpoint.load(checkpoint)
        tree["preprocessing"] = stored.preprocessing
        folder = stack.enter_context(claimed_folder(Request(tree["work_dir"], f"{name}_test")))
        stage = next(stage for stage in plan_stages(tree, folder) if stage.is_output)
        if not stage.config["evaluation"]:
            raise PcsslError(f"{config} has no evaluation. Use a config with labelled data.")
        overlay = adapt_for_test(
            tree, stage, stored, absolute_source(checkpoint), cfg_options or {}
        )
        evaluation = merge(stage.config["evaluation"], overlay["evaluation"])
        protocol = build_protocol(evaluation, stored.preprocessing)
        if (scored := protocol.test) is None:
            raise PcsslError(
                "The data has no classes to tell apart. Pass --data PATH with labelled data."
            )
        if isinstance(protocol, SupervisedProtocol) and (
            protocol.best_on_test or protocol.selection
        ):
            raise PcsslError(
                "evaluation.best_on_test and evaluation.select_on compare the epochs of a "
                "training, and a checkpoint is only one. Turn them off."
            )
        check_ranks_have_same_data(
            {f"{role} data": dataset for role, dataset in protocol.datasets().items()}
        )
        overlaps = {}
        if seen := _count_seen(protocol, stage):
            overlaps["Shared clouds"] = describe_seen(seen, scored)
        if with_pretraining := describe_pretraining_overlap(scored, stored):
            overlaps["Pre-training"] = with_pretraining
        for overlap in overlaps.values():
            logger.warning(f"Warning: {overlap}.")
        case = f", of {stage.trial.case}" if stage.trial.case else ""
        logger.info(f"Scoring on {scored}{case}")
        scores, kinds = protocol.score(stored, str(checkpoint)), score_kinds(evaluation)

        def write() -> None:
            as_scored = _as_scored(merge(tree, overlay), stage, stored)
            record_run(folder, as_scored | {TESTED: absolute_source(checkpoint), "work_dir": None})
            write_json(folder / "details.json", scores.details)
            write_json(folder / "metrics.json", scores.metrics)
            report_test(folder, name, Path(checkpoint), scores, protocol, overlaps, kinds)

        on_main(write)
        log_scores(scores.metrics, kinds)
        logger.info(f"Wrote metrics.json and report.html to {folder}")
        if verdict := judge_against_forest([scores.details]):
            logger.info(verdict)
        return scores.metrics


def _as_scored(tree: Tree, stage: Stage, stored: Checkpoint) -> Tree:
    """The config with the checkpoint's model, in float32, and with the scored trial alone."""
    case, seed, fold = stage.trial
    tree = merge(tree, {"seeds": [seed] if tree["seeds"] else None})
    tree["cases"] = {case: tree["cases"][case]} if case else {}
    tree["folds"] = None if fold is None else 1
    model = stored.model | {"up_axis": stored.up_axis}
    used = {"model": model, "preprocessing": stored.preprocessing, "amp": "off"}
    for layer in layers(tree).values():
        for key in used:
            layer.pop(key, None)
    return tree | used


def _count_seen(protocol: Protocol, stage: Stage) -> int:
    """How many scored clouds are also in the training data."""
    if protocol.fitted_on:
        return protocol.count_seen()
    if protocol.test is not None and protocol.test.excludes_learned:
        return 0
    try:
        return protocol.count_seen(stage_dataset(stage))
    except PcsslError as error:  # scoring needs only the test split
        logger.info(f"Not compared with the training data: {error}")
        return 0
