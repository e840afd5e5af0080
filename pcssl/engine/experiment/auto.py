"""Letting the dataset fill in the settings that a recipe leaves open."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import PointDataset
from pcssl.datasets.auto import ConfigRequest
from pcssl.datasets.building import dataset_class
from pcssl.datasets.transforms import TransformConfigs
from pcssl.errors import PcsslError
from pcssl.evaluation.statistics.repeats import CONTROL
from pcssl.runtime.progress import logger
from pcssl.settings import check_keys

from ..config.tree import Tree, merge
from ..plan.stages import Stage, first_trials, plan_stages
from .preflight import check_before_data
from .pretrained import around_pretrained, chosen_settings, load_pretrained
from .trainer import stage_dataset

_BUDGET = ("clouds", "least_epochs", "most_epochs")
_DATASET_USES = (("train_dataloader", "dataset"), ("evaluation", "train"), ("evaluation", "test"))


def adapt(config: Tree, chosen: Collection[str], started_by: str | None = None) -> Tree:
    """The config to train by, with `auto` and `budget` turned into the settings they stand for.

    Args:
        chosen: The dotted keys that the user set.
        started_by: In resuming a run, the version of pcssl that began it.
    """
    config, source = merge(config, {}), config["pretrained"]
    if config["budget"] is not None:
        check_keys("budget", config["budget"], (*_BUDGET, "most_clouds"), _BUDGET)
    loader = plan_stages(config, Path())[0].config["train_dataloader"]
    check_keys("train_dataloader", loader, loader, ["dataset"])
    kind, settings = dataset_class(loader["dataset"]), loader["dataset"]
    pretrained = load_pretrained(source) if source else None

    def store_settings() -> None:
        """Into the config. Every use of the dataset needs the same, so that splits agree."""
        uses = [(config[owner] or {}).get(key) for owner, key in _DATASET_USES]
        for use in filter(None, [config["dataset"], *uses]):
            if use.get("type") == settings["type"]:
                use.update(_changes(settings, request.dataset))
        if pretrained and request.keeps_backbone_settings:
            insisted = chosen_settings(config["model"].get("backbone") or {}, chosen)
            config["model"]["backbone"] = pretrained.model["backbone"] | insisted
            around_pretrained(config["model"], pretrained, source, chosen)  # refuses a conflict

    def build_training_data(preprocessing: TransformConfigs) -> PointDataset:
        store_settings()
        plan = first_trials(plan_stages(config | {"preprocessing": preprocessing}, Path()))
        for stage in plan:  # reading a large folder takes minutes
            check_before_data(stage)
        return stage_dataset(plan[0])

    request = ConfigRequest(
        config, merge(settings, {}), pretrained, source, chosen, build_training_data, started_by
    )
    kind.resolve_config(request)
    store_settings()
    if request.holds_nothing_out:
        logger.info("Nothing is held out, so nothing is scored.")
        config = merge(config, {"evaluation": None, "stages": {CONTROL: None} if source else {}})
    return config | {"auto": None, "budget": None}


def adapt_for_test(
    config: Tree, stage: Stage, checkpoint: Checkpoint, source: str, overridden: Collection[str]
) -> Tree:
    """An overlay on `stage`'s config, by which its data suits `checkpoint`."""
    if fixed := [key for key in overridden if key.startswith("auto.")]:
        raise PcsslError(f"{fixed[0]} is fixed by the checkpoint. Leave it out.")
    overlay: Tree = {"evaluation": {}}
    fits_probe = "train" in stage.config["evaluation"]
    for role in ("train", "test"):
        if settings := stage.config["evaluation"].get(role):
            request = ConfigRequest(
                config, merge(settings, {}), checkpoint, source, fits_probe=fits_probe
            )
            dataset_class(settings).resolve_config(request)
            overlay["evaluation"][role] = _changes(settings, request.dataset)
    return overlay


def _changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> Tree:
    return {key: value for key, value in after.items() if key not in before or before[key] != value}
