"""A run as a sequence of stages, each an overlay on the config, in every case, seed and fold."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pcssl.errors import PcsslError, require_count, suggest
from pcssl.evaluation.metrics.direction import ScoreKind
from pcssl.evaluation.statistics.repeats import CONTROL, summarize
from pcssl.runtime.seeds import derive_seed
from pcssl.settings import fits

from ..config.tree import Tree, cases, flatten, merge, overlays, resolve

if TYPE_CHECKING:
    from .resume_state import ResumeFiles

# What a control must share with the stage that it controls.
_MATCHED = ("train_dataloader", "preprocessing", "train_cfg", "evaluation", "pretrained", "model")

# Keys that the shared `dataset` must not have, and what to set in their place.
_PER_USE_KEYS = {
    "split": "splits.train or splits.test",
    "seed": "randomness.seed, or pass --seeds",
    "fraction": "label_fraction, or in pre-training train_dataloader.dataset.fraction",
}


class Trial(NamedTuple):
    """One pass through all stages."""

    case: str  # empty if the config has no cases
    seed: int
    fold: int | None


@dataclass(frozen=True, eq=False)
class Stage:
    """One training, with its resolved config and its files."""

    name: str
    trial: Trial
    place: Path  # within the run's folder
    folder: Path
    config: Tree
    output_name: str
    is_shortened: bool = False  # for a dry run, so its length says nothing about the real run

    @property
    def is_output(self) -> bool:
        return self.name == self.output_name

    @property
    def is_control(self) -> bool:
        return self.name == CONTROL and not self.is_output

    @property
    def title(self) -> str:
        return self.place.as_posix()

    @property
    def seed(self) -> int:
        """A control sees the output stage's batches and views, and starts from the same head."""
        fold = () if self.trial.fold is None else (self.trial.fold,)
        return derive_seed(
            self.trial.seed, self.output_name if self.is_control else self.name, *fold
        )

    @property
    def init_seed(self) -> int:
        return derive_seed(self.seed, "init")

    @property
    def run_folder(self) -> Path:
        return self.folder.parents[len(self.place.parts) - 1]

    @property
    def final_file(self) -> Path:
        return self.folder / "final.pth"

    @property
    def resume_files(self) -> "ResumeFiles":
        from .resume_state import ResumeFiles

        return ResumeFiles(self.folder)

    @property
    def history_file(self) -> Path:
        return self.folder / "history.json"

    @property
    def metrics_file(self) -> Path:
        return self.folder / "metrics.json"

    @property
    def details_file(self) -> Path:
        return self.folder / "details.json"


def plan_stages(config: Tree, work_dir: Path) -> list[Stage]:
    """Every stage of every trial, in the order in which they run."""
    seeds = config["seeds"] or [config["randomness"]["seed"]]
    if not fits(seeds, Sequence[int]) or len(set(seeds)) < len(seeds):
        raise PcsslError(f"Seeds must be a list of different whole numbers, not {seeds!r}.")
    if (count := config["folds"]) is not None:
        require_count("folds", count)

    plan = []
    folds: list[int | None] = [None] if count is None else list(range(count))
    for (case, tree), seed, fold in product(cases(config).items(), seeds, folds):
        seed_folder = f"seed{seed}" if len(seeds) > 1 else ""
        place = Path(case, seed_folder, "" if fold is None else f"fold{fold}")
        plan += _plan_trial(tree, Trial(case, seed, fold), place, work_dir)
    backbones = {repr((stage.config["model"].get("backbone") or {}).get("type")) for stage in plan}
    if config["pretrained"] and config["cases"] and len(backbones) > 1:
        raise PcsslError(
            "The config's cases compare backbones, and --pretrained would put the checkpoint's in "
            "the place of each. Leave it out, or use a recipe with one backbone."
        )
    return plan


def _plan_trial(config: Tree, trial: Trial, place: Path, work_dir: Path) -> list[Stage]:
    stages = overlays(config)
    for name in filter(None, [trial.case, *stages]):
        if not re.fullmatch(r"\w+", name):
            raise PcsslError(
                f"The name {name!r} becomes a folder. Use letters, digits and underscores."
            )
    candidates = [name for name in stages if name != CONTROL] or [CONTROL]
    output = config["output_stage"] or candidates[-1]
    if output not in candidates:
        raise PcsslError(
            f"output_stage names {output!r}, which is not a stage, or only a control. "
            f"{suggest(output, candidates)}"
        )
    plan: dict[str, Stage] = {}
    for name, overlay in stages.items():
        merged = merge({**config, "stages": {}, "cases": {}}, overlay)
        merged["randomness"]["seed"] = trial.seed
        _share_dataset(merged)
        results = {earlier: str(stage.final_file.resolve()) for earlier, stage in plan.items()}
        resolved = resolve(merged, {**merged, "stages": results, "fold": trial.fold or 0})
        plan[name] = Stage(name, trial, place / name, work_dir / place / name, resolved, output)
    if CONTROL in plan:
        _check_fair(plan[CONTROL], plan[output])
    return list(plan.values())


def _check_fair(control: Stage, output: Stage) -> None:
    """Refuse a control that differs from the output stage in its data, model or schedule length."""
    scratch, main = (
        dict(flatten({key: stage.config[key] for key in _MATCHED})) for stage in (control, output)
    )
    for key in sorted(scratch.keys() | main.keys()):
        if scratch.get(key) != main.get(key):
            raise PcsslError(
                f"{key} is {main.get(key)!r} in {output.name}, but {scratch.get(key)!r} in its "
                f"control. Set it at the top level, or drop the control by stages.{CONTROL}=None."
            )


def _share_dataset(config: Tree) -> None:
    """Merge the top-level `dataset` into each use of it that names no type of its own."""
    if misplaced := [key for key in _PER_USE_KEYS if key in (config["dataset"] or {})]:
        raise PcsslError(
            f"dataset.{misplaced[0]} would apply to the scored data too, or have no effect. "
            f"Set {_PER_USE_KEYS[misplaced[0]]}."
        )
    loader, evaluation = config["train_dataloader"], config["evaluation"] or {}
    for owner, key in ((loader, "dataset"), (evaluation, "train"), (evaluation, "test")):
        if owner.get(key) is not None and "type" not in owner[key]:
            owner[key] = merge(config["dataset"], owner[key])


def first_trials(plan: Sequence[Stage]) -> list[Stage]:
    """The stages of each case, at the first seed and fold."""
    return [stage for stage in plan if stage.trial[1:] == plan[0].trial[1:]]


def shorten(plan: list[Stage], steps: int = 3) -> list[Stage]:
    """Each case's first trial, cut down to a few steps and a few scored samples, for a dry run."""
    short = []
    for stage in first_trials(plan):
        few = {"limit": steps * stage.config["train_dataloader"]["batch_size"]}
        overlay: Tree = {"train_cfg": {"max_epochs": 1}, "train_dataloader": {"dataset": few}}
        if evaluation := stage.config["evaluation"]:
            limits = {"train": {"limit": 128}, "test": {"limit": 64}}
            overlay["evaluation"] = {key: limits[key] for key in limits if evaluation.get(key)}
        short.append(replace(stage, config=merge(stage.config, overlay), is_shortened=True))
    return short


def combine_metrics(results: Mapping[Stage, Mapping[str, float]]) -> dict[str, float]:
    """Summarise over seeds and folds. Keys get the case and a non-output stage as prefixes."""
    repeats: dict[str, list[float]] = {}
    for stage, metrics in results.items():
        for key, value in metrics.items():
            if stage.is_control and key.startswith("baseline/"):
                continue  # it depends on the data alone
            path = filter(None, [stage.trial.case, "" if stage.is_output else stage.name, key])
            repeats.setdefault("/".join(path), []).append(value)
    return summarize(repeats, score_kinds_of(results))


def score_kinds_of(stages: Iterable[Stage]) -> dict[str, ScoreKind]:
    """The direction and unit of the scores that the stages' protocols and metrics declare."""
    from pcssl.evaluation import score_kinds

    declared = (score_kinds(stage.config["evaluation"]) for stage in stages)
    return {name: kind for kinds in declared for name, kind in kinds.items()}
