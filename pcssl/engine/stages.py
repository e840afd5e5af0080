"""A run as a sequence of stages, each an overlay on the config."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pcssl.errors import PcsslError, suggest
from pcssl.runtime.randomness import derive_seed

from .config import Tree, merge, overlays

_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


@dataclass(frozen=True, eq=False)
class Stage:
    """One training, at one of the run's seeds."""

    name: str
    run_seed: int
    folder: Path
    config: Tree
    is_output: bool

    @property
    def seed(self) -> int:
        return derive_seed(self.run_seed, self.name)

    @property
    def init_seed(self) -> int:
        return derive_seed(self.seed, "init")

    @property
    def final_file(self) -> Path:
        return self.folder / "final.pth"

    @property
    def resume_file(self) -> Path:
        return self.folder / "resume.pth"

    @property
    def history_file(self) -> Path:
        return self.folder / "history.json"

    @property
    def metrics_file(self) -> Path:
        return self.folder / "metrics.json"


def plan_stages(config: Tree, work_dir: Path) -> list[Stage]:
    """Every stage at every seed, in the order in which they run."""
    stages = overlays(config)
    for name in stages:
        if not re.fullmatch(r"\w+", name):
            raise PcsslError(
                f"The stage name {name!r} becomes a folder. Use letters, digits and underscores."
            )
    output = config["output_stage"] or list(stages)[-1]
    if output not in stages:
        raise PcsslError(
            f"output_stage names {output!r}, which is not a stage. {suggest(output, stages)}"
        )
    seeds = config["seeds"] or [config["randomness"]["seed"]]
    if (
        not isinstance(seeds, list | tuple)
        or not all(isinstance(seed, int) for seed in seeds)
        or len(set(seeds)) < len(seeds)
    ):
        raise PcsslError(f"Seeds must be a list of different whole numbers, not {seeds!r}.")

    plan = []
    for seed in seeds:
        results: dict[str, str] = {}
        for name, overlay in stages.items():
            merged = merge({**config, "stages": {}}, overlay)
            merged["randomness"]["seed"] = seed
            _share_dataset(merged)
            folder = work_dir / name if len(seeds) == 1 else work_dir / f"seed{seed}" / name
            resolved = _resolve(merged, {**merged, "stages": results})
            plan.append(Stage(name, seed, folder, resolved, name == output))
            results[name] = str(plan[-1].final_file.resolve())
    return plan


def _share_dataset(config: Tree) -> None:
    """Put the top-level `dataset` under each use of it that names no type of its own."""
    evaluation = config["evaluation"] or {}
    for owner, key in (
        (config["train_dataloader"], "dataset"),
        (evaluation, "train"),
        (evaluation, "test"),
    ):
        if key in owner and "type" not in owner[key]:
            owner[key] = merge(config["dataset"], owner[key])


def _resolve(node: Any, scope: Tree) -> Any:
    """Replace each "${key}" by that top-level value, and "${stages.x}" by that stage's result."""
    if isinstance(node, Mapping):
        return {key: _resolve(value, scope) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(_resolve(value, scope) for value in node)
    if not (isinstance(node, str) and (reference := _REFERENCE.fullmatch(node))):
        return node
    value: Any = scope
    for name in reference[1].split("."):
        if not isinstance(value, Mapping) or name not in value:
            raise PcsslError(
                f"{node} names neither a key of the config nor an earlier stage. Define it, or "
                "remove the reference."
            )
        value = value[name]
    return value


def shorten(stage: Stage, steps: int = 3) -> Stage:
    """The stage cut down to a few steps and a few evaluated samples, for a dry run."""
    few = {"limit": steps * stage.config["train_dataloader"]["batch_size"]}
    overlay: Tree = {"train_cfg": {"max_epochs": 1}, "train_dataloader": {"dataset": few}}
    if stage.config["evaluation"]:
        overlay["evaluation"] = {"train": {"limit": 128}, "test": {"limit": 64}}
    return replace(stage, config=merge(stage.config, overlay))


def combine_metrics(results: Mapping[Stage, Mapping[str, float]]) -> dict[str, float]:
    """Means over seeds: the output stage's under plain keys, the others' under their stage."""
    repeats: dict[str, list[float]] = {}
    for stage, metrics in results.items():
        for key, value in metrics.items():
            repeats.setdefault(key if stage.is_output else f"{stage.name}/{key}", []).append(value)
    combined = {}
    for key, values in repeats.items():
        combined[key] = fmean(values)
        if len(values) > 1:
            combined[f"{key}/std"] = stdev(values)
    return combined
