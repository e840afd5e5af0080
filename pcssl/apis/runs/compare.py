"""Runs side by side: their scores, and what else differs between them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from os.path import commonpath
from pathlib import Path
from typing import Any

from tabulate import LATEX_ESCAPE_RULES, tabulate

from pcssl.engine.config.tree import Tree, default_config, merge
from pcssl.engine.experiment.record_file import RECORD, TESTED, holds_request_only, read_record
from pcssl.engine.plan.stages import Stage, first_trials, plan_stages
from pcssl.errors import PcsslError, require_choice
from pcssl.evaluation.statistics.repeats import mean_and_deviation, score_keys
from pcssl.io.faults import reading
from pcssl.io.tables import as_csv
from pcssl.runtime.files import read_json

FORMATS = ("markdown", "csv", "latex")
_RECIPE = (
    "pretrained",
    "model",
    "train_cfg",
    "optim_wrapper",
    "optimizers",
    "param_scheduler",
    "auto_scale_lr",
    "sync_batch_norm",
    "amp",
)
_UNSET = "(not set)"


@dataclass(frozen=True)
class Comparison:
    """The rows of a comparison: one for each run, or for each case of a run that has cases.

    Args:
        names: The run's folder, followed by `/case` if it has cases.
        metrics: Each row's scores.
        protocol, recipe: Each setting that differs between the rows, with its value in every row.
    """

    names: list[str]
    metrics: list[dict[str, float]]
    protocol: dict[str, list[Any]]
    recipe: dict[str, list[Any]]

    def table(self, form: str = "markdown") -> str:
        """The scores. CSV has every key in full precision; the others show mean ± deviation."""
        require_choice("format", form, FORMATS)
        keys = list(dict.fromkeys(key for metrics in self.metrics for key in metrics))
        runs = list(zip(self.names, self.metrics, strict=True))
        if form == "csv":
            values = [[name, *map(metrics.get, keys)] for name, metrics in runs]
            return as_csv([["run", *keys], *values]).rstrip("\n")
        keys = score_keys(keys)
        rows = [
            [name, *(mean_and_deviation(metrics, key) if key in metrics else "" for key in keys)]
            for name, metrics in runs
        ]
        return format_table(["run", *keys], rows, form)

    def differences(self, form: str = "markdown") -> list[str]:
        """Lines of text. Scores compare only as far as the protocols agree."""
        lines: list[str] = []
        for kind, settings in (("protocols", self.protocol), ("recipes", self.recipe)):
            warning = ", so the scores may not be comparable" if kind == "protocols" else ""
            verdict = f"differ{warning}:" if settings else "are the same."
            lines += ["", f"The {kind} {verdict}"]
            for key, values in settings.items():
                by_value: dict[str, list[str]] = {}
                for name, value in zip(self.names, values, strict=True):
                    by_value.setdefault(str(value), []).append(name)
                listed = "; ".join(
                    f"{value} in {', '.join(runs)}" for value, runs in by_value.items()
                )
                line = " ".join(f"- {key}: {listed}".splitlines())
                lines.append(_for_markdown(line) if form == "markdown" else line)
        if form == "latex":
            lines = [f"% {line}".rstrip() for line in lines]
        return lines[1:] if len(self.names) > 1 else []


def format_table(headers: Sequence[str], rows: Sequence[Sequence[str]], form: str) -> str:
    """As `markdown` or `latex`, in which every cell stays plain text."""
    escape = _for_markdown if form == "markdown" else _for_latex
    return tabulate(
        [[escape(cell) for cell in row] for row in rows],
        [escape(header) for header in headers],
        "pipe" if form == "markdown" else "latex_raw",
        disable_numparse=True,
        colalign=["left", *["right"] * (len(headers) - 1)],
    )


def compare(*runs: str | Path) -> Comparison:
    """Read the finished folders of `pcssl train` or `pcssl test`."""
    folders = list(dict.fromkeys(Path(run).expanduser().resolve() for run in runs))
    if not folders:
        raise PcsslError("Name at least one run folder.")
    parent = commonpath([folder.parent for folder in folders])
    rows = [
        ((folder / case).relative_to(parent).as_posix(), *row)
        for folder in folders
        for case, row in _read_cases(folder).items()
    ]
    names, metrics, protocols, recipes = map(list, zip(*rows, strict=True))
    return Comparison(names, metrics, dict(_differing(protocols)), dict(_differing(recipes)))


def _read_cases(folder: Path) -> dict[str, tuple[dict[str, float], Tree, Tree]]:
    """Each case's scores, protocol and recipe. A run without cases has one, named ""."""
    if not (folder / RECORD).is_file():
        raise PcsslError(f"{folder} is not a run folder. Pass folders that hold {RECORD}.")
    if not (folder / "metrics.json").is_file():
        raise PcsslError(f"{folder} has no metrics.json. Finish its training with --resume.")
    record = read_record(folder)
    with reading(folder, "a run folder", "Copy it again."):
        metrics = {key: float(value) for key, value in read_json(folder / "metrics.json").items()}
        plan = plan_stages(merge(default_config(), record["config"]), Path("/"))
    plan, is_test = first_trials(plan), TESTED in record["config"]
    if holds_request_only(record) and not is_test:
        plan = [_with_stored_backbone(stage, folder) for stage in plan]
    rows = {}
    for case, stages in groupby(plan, lambda stage: stage.trial.case):
        prefix = f"{case}/" if case and not is_test else ""  # `pcssl test` scores one case
        scores = {
            key.removeprefix(prefix): metrics[key] for key in metrics if key.startswith(prefix)
        }
        rows[case] = (scores, *_settings(list(stages), record))
        if is_test:
            break
    return rows


def _with_stored_backbone(stage: Stage, folder: Path) -> Stage:
    """The stage with the backbone that ran, which only its checkpoint tells."""
    if not stage.config["pretrained"]:
        return stage
    from pcssl.checkpoint import Checkpoint

    model = dict(stage.config["model"])
    try:
        stored = Checkpoint.load(folder / stage.place / "final.pth")
    except PcsslError:  # repeats may keep no weights
        model["backbone"] = {"type": "that of --pretrained"}
    else:
        model["backbone"] = stored.model["backbone"]
        if model.get("up_axis", "z") != stored.up_axis:
            model["up_axis"] = stored.up_axis
    return replace(stage, config=stage.config | {"model": model})


def _settings(trial: Sequence[Stage], record: Mapping[str, Any]) -> tuple[Tree, Tree]:
    """The protocol and the recipe of one case."""
    output = next(stage for stage in trial if stage.is_output).config
    evaluation = dict(output["evaluation"] or {})
    evaluation.pop("select_fraction", None)  # which repeats label_fraction
    protocol = {
        "data": _data(evaluation.pop("test", {})),
        "evaluation": evaluation,
        "preprocessing": output["preprocessing"],
    }
    if TESTED in record["config"]:
        return protocol, {"checkpoint": record["config"][TESTED]}
    protocol |= {
        "label_fraction": output["train_dataloader"]["dataset"].get("fraction"),
        "seeds": record["seeds"],
        "folds": output["folds"],
    }
    others = {stage.name: _recipe(stage.config) for stage in trial if not stage.is_output}
    return protocol, {**_recipe(output), "stages": others}


def _data(config: Mapping[str, Any]) -> Tree:
    return {key: value for key, value in config.items() if key not in ("fraction", "seed")}


def _recipe(config: Mapping[str, Any]) -> dict[str, Any]:
    loader = config["train_dataloader"]
    return {key: config[key] for key in _RECIPE} | {
        "batch_size": loader["batch_size"],
        "trained_on": _data(loader["dataset"]),
    }


def _differing(values: Sequence[Any], key: str = "") -> Iterator[tuple[str, list[Any]]]:
    """The innermost settings that differ. Parts of different types are reported by type alone."""
    if all(value == values[0] for value in values):
        return
    if all(isinstance(value, list) and len(value) == len(values[0]) for value in values) and all(
        isinstance(item, Mapping) for value in values for item in value
    ):
        values = [dict(enumerate(value)) for value in values]
    if not all(isinstance(value, Mapping) for value in values):
        if any(_brief(value) != _UNSET for value in values):
            yield key, [_brief(value) for value in values]
        return
    names = list(dict.fromkeys(name for value in values for name in value))
    if len({value.get("type") for value in values}) > 1:
        if key != "model":
            yield key, [_brief(value) for value in values]
            return
        names = ["type", "backbone"]  # what all methods have
    for name in names:
        yield from _differing([value.get(name) for value in values], f"{key}.{name}".lstrip("."))


def _brief(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value.get("type") or ("set" if value else _UNSET)
    if isinstance(value, list):
        return f"({', '.join(str(_brief(item)) for item in value)})"
    return _UNSET if value is None else value


def _for_markdown(text: str) -> str:
    # An underscore within a word is not emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", " ".join(text.splitlines()))


def _for_latex(text: str) -> str:
    rules = {**LATEX_ESCAPE_RULES, "±": r"$\pm$", "|": r"\textbar{}", "[": "{[}", "\n": " "}
    return "".join(rules.get(character, character) for character in text)
