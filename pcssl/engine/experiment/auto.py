"""The settings that a recipe leaves to the data and to the pre-trained checkpoint."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pcssl.checkpoint import Checkpoint
from pcssl.datasets import BoxFolder, FolderDataset, PointDataset, SceneFolder
from pcssl.datasets.transforms import NormalizeKeepingSize, Preprocessing
from pcssl.errors import PcsslError
from pcssl.evaluation.statistics.repeats import CONTROL
from pcssl.runtime.progress import logger
from pcssl.settings import check_keys

from ..config.tree import Tree, merge
from ..plan.stages import plan_stages
from .preflight import check_stage
from .pretrained import around_pretrained, chosen_settings, load_pretrained
from .trainer import stage_dataset

_SCANS: Tree = {"orientation": "fixed", "keep_size": False, "points": 1024}
_BUDGET = ("clouds", "least_epochs", "most_epochs")


def adapt(config: Tree, chosen: Collection[str]) -> Tree:
    """The config with `scans`, `scenes` and `budget` as plain settings, which the run records.

    Args:
        chosen: The dotted keys that the user set.
    """
    if config["scans"] is not None:
        config = _for_scans(config, chosen)
    if config["scenes"] is not None:
        config = _for_scenes(config)
    if config["budget"] is not None and config["train_cfg"].get("max_epochs") is None:
        check_keys("budget", budget := config["budget"], _BUDGET, _BUDGET)
        epochs = round(budget["clouds"] / len(_training_data(config)))
        epochs = min(max(epochs, budget["least_epochs"]), budget["most_epochs"])
        config = merge(config, {"train_cfg": {"max_epochs": epochs}})
    return config | {"scans": None, "scenes": None, "budget": None}


def reading_as(
    dataset: Mapping[str, Any], checkpoint: Checkpoint, source: str | Path, labels: bool = False
) -> Tree:
    """How the checkpoint's files were read, for the settings that `dataset` leaves open.

    Args:
        labels: Also how the labels of scans were.
    """
    taken = {
        key: value
        for key in ("up_axis", "columns") + ("label_field", "unlabelled") * labels
        if dataset.get(key) is None and (value := checkpoint.origin.get(key)) is not None
    }
    for key, value in taken.items():
        logger.info(f"Reading files with {key}={value}, as for {source}")
    return taken


def _for_scans(config: Tree, chosen: Collection[str]) -> Tree:
    check_keys("scans", config["scans"], _SCANS)
    stated = {key: value for key, value in config["scans"].items() if value is not None}
    if not isinstance(stated.get("keep_size", False), bool):
        raise PcsslError(f"scans.keep_size must be True or False, not {stated['keep_size']!r}.")
    scans, config = _SCANS | stated, merge(config, {})
    if source := config["pretrained"]:
        pretrained, model = load_pretrained(source), config["model"]
        scans = _SCANS | _scans_of(pretrained) | stated
        config["dataset"] |= reading_as(config["dataset"], pretrained, source)
        if "learned" in pretrained.origin:
            _set_learned_by(config["dataset"], source)
        # The clouds are prepared as for the checkpoint, so its free settings fit them too.
        settings = chosen_settings(model.get("backbone") or {}, chosen)
        model["backbone"] = pretrained.model["backbone"] | settings
        around_pretrained(model, pretrained, source, chosen)  # refuses before the files are read
    config = _unscored_if_all_is_learned(config)
    if config["preprocessing"]:
        for key in stated:
            raise PcsslError(f"scans.{key} has no effect beside preprocessing. Remove one of them.")
        return config
    return _with_preprocessing(config, **scans)


def _for_scenes(config: Tree) -> Tree:
    check_keys("scenes", config["scenes"], ["voxels_high"], ["voxels_high"])
    config, size = _unscored_if_all_is_learned(merge(config, {})), config.get("voxel_size")
    if source := config["pretrained"]:
        pretrained = load_pretrained(source)
        config["dataset"] |= reading_as(config["dataset"], pretrained, source, labels=True)
        if "learned_scans" in pretrained.origin:
            _set_learned_by(config["dataset"], source)
        if config["dataset"].get("type") != BoxFolder.__name__:  # for which the objects decide
            size = size or pretrained.model["backbone"].get("voxel_size")
    if size is None:
        whole = _training_data(config | {"preprocessing": [], "voxel_size": 1.0})
        if not isinstance(whole, SceneFolder):
            raise PcsslError("scenes needs a SceneFolder. Set voxel_size, or dataset.type to that.")
        size = whole.fitting_voxel(config["scenes"]["voxels_high"])
    logger.info(f"Voxel size: {size}, in the units of the scans")
    return config | {"voxel_size": size}


def _set_learned_by(dataset: Tree, source: str) -> None:
    other = dataset.get("learned_by")
    if other is not None and Path(other).expanduser().resolve() != Path(source).resolve():
        raise PcsslError(
            f"dataset.learned_by is {str(other)!r}, but what {source} has learned must not be held "
            "out either, and only one checkpoint can be named. Remove that setting."
        )
    dataset["learned_by"] = source


def _unscored_if_all_is_learned(config: Tree) -> Tree:
    if config["dataset"].get("test_share") != 0:
        return config
    logger.info("Nothing is held out, so nothing is scored.")
    control = {CONTROL: None} if config["pretrained"] else {}
    return merge(config, {"evaluation": None, "stages": control})


def _scans_of(checkpoint: Checkpoint) -> Tree:
    steps = {step["type"]: step for step in checkpoint.preprocessing}
    return {
        "orientation": steps.get("AlignAxes", {"orientation": "fixed"}).get("orientation", "any"),
        "keep_size": "NormalizeKeepingSize" in steps,
        "points": Preprocessing(checkpoint.preprocessing).count or _SCANS["points"],
    }


def _with_preprocessing(config: Tree, orientation: str, keep_size: bool, points: int) -> Tree:
    steps: list[Tree] = [
        {"type": "AlignAxes", "orientation": orientation},
        # Any tolerance would treat a cloud near the origin unlike the same one far from it.
        {"type": "NormalizeToUnitBall", "tolerance": 0.0},
        {"type": "SamplePoints", "count": points},
    ]
    config["preprocessing"] = steps
    if keep_size:
        dataset = _training_data(config)
        if not isinstance(dataset, FolderDataset):
            raise PcsslError("scans.keep_size needs a FolderDataset. Set dataset.type to that.")
        fitted = NormalizeKeepingSize.fitted(dataset.radii())
        steps[1] = {"type": "NormalizeKeepingSize", **asdict(fitted)}
        augmentations = config["model"].get("augmentations", [])
        config["model"]["augmentations"] = [
            each for each in augmentations if each["type"] != "RandomScale"
        ]
    logger.info(
        f"Orientation: {orientation}; size: {'kept' if keep_size else 'ignored'}; {points} points"
    )
    return config


def _training_data(config: Tree) -> PointDataset:
    first = plan_stages(merge(config, {"train_cfg": {"max_epochs": 1}}), Path())[0]
    check_stage(first)  # before the files are read
    return stage_dataset(first)
