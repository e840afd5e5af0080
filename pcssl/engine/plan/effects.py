"""Finding the overrides that change the config, but nothing that runs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pcssl.errors import PcsslError

from ..config.loading import complete_config
from ..config.tree import Tree, read_config, settings
from .stages import Stage, plan_stages

View = Callable[[Sequence[Stage]], Any]


def idle_overrides(path: Path, overrides: Mapping[str, Any], view: View) -> list[str]:
    """The overrides that have no effect: `view` of the plan is the same without each of them.

    An override that repeats the config's own value is allowed. An example of an idle one is
    `randomness.seed` beside `seeds`.
    """
    if not overrides:
        return []
    read = read_config(path)
    config = complete_config(path, *read, overrides, quietly=True)
    seen, idle = view(_plan(config)), []
    for key in overrides:
        rest = {name: value for name, value in overrides.items() if name != key}
        try:
            other = complete_config(path, *read, rest, quietly=True)
            if other != config and view(_plan(other)) == seen:
                idle.append(key)
        except PcsslError:  # the config is not even valid without it
            continue
    return idle


def _plan(config: Tree) -> list[Stage]:
    return plan_stages({"data_root": None} | config, Path())  # which --data may yet define


def in_training(plan: Sequence[Stage]) -> Any:
    """The values that training reads. `dataset` and variables count only where they are used."""
    unread = {"dataset"}
    if plan[0].config["train_cfg"].get("max_epochs") is not None:
        unread.add("budget")
    keys = settings() - unread
    return [(stage.place, stage.trial, [stage.config.get(key) for key in keys]) for stage in plan]


def in_scoring(plan: Sequence[Stage]) -> Any:
    """The values that `pcssl test` reads."""
    config = next(stage for stage in plan if stage.is_output).config
    read = ("evaluation", "work_dir", "auto", "custom_imports", "log_level")
    return config["train_dataloader"].get("dataset"), [config[key] for key in read]
