"""Starting a task from a stored backbone."""

import math
import re
from collections.abc import Collection, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from pcssl.checkpoint import Checkpoint, building_from, load_strictly
from pcssl.datasets.reuse import reused
from pcssl.errors import PcsslError, some
from pcssl.models.backbones import build_backbone
from pcssl.models.momentum import reset_emas
from pcssl.models.tasks import Task
from pcssl.registry import MODELS
from pcssl.runtime.progress import logger
from pcssl.runtime.randomness import torch_seed
from pcssl.settings import settings_of

from ..config.tree import Tree, flatten, layers
from ..plan.stages import Stage, first_trials, plan_stages

# The parts of a model's config that a checkpoint brings.
_FROM_CHECKPOINT = ("backbone", "up_axis")


def with_pretrained_backbones(config: Tree, chosen: Collection[str]) -> Tree:
    """The config with the backbone and up axis that each stage really runs.

    Args:
        chosen: The dotted keys that the user set. One that a checkpoint contradicts is refused.
    """
    plan = first_trials(plan_stages(config, Path()))
    if not any(stage.config["pretrained"] for stage in plan):
        return config
    # By path. A checkpoint that an earlier stage has yet to write is a placeholder without weights.
    checkpoints: dict[str, Checkpoint] = {}
    parts: dict[Stage, Tree] = {}
    for stage in plan:
        model, source = stage.config["model"], stage.config["pretrained"]
        if source:
            if source not in checkpoints:
                checkpoints[source] = load_pretrained(source)
            model = around_pretrained(model, checkpoints[source], source, _chosen_in(stage, chosen))
            _announce_replaced(stage, model["backbone"])
        parts[stage] = {key: model[key] for key in _FROM_CHECKPOINT if key in model}
        placeholder = Checkpoint(model, {}, [], model.get("up_axis", "z"))
        checkpoints[str(stage.final_file.resolve())] = placeholder
    return _with_model_parts(config, parts)


def load_pretrained(source: str) -> Checkpoint:
    """Once in a run: load it and build its backbone, so that a fault in it names the file."""

    def load() -> Checkpoint:
        checkpoint = Checkpoint.load(source)
        with building_from(source), torch_seed(checkpoint.init_seed):
            build_backbone(checkpoint.model["backbone"])
        return checkpoint

    return reused(("pretrained", source), load)


def around_pretrained(
    config: Mapping[str, Any], pretrained: Checkpoint, source: str, chosen: Collection[str] = ()
) -> dict[str, Any]:
    """The model's config with the checkpoint's backbone and up axis.

    The recipe keeps the backbone's `free_settings`, which do not affect its weights.

    Args:
        chosen: The dotted keys that the user set, from `model` on. They are never replaced.
    """
    stored = pretrained.model["backbone"]
    recipe = {"type": stored["type"], **(config.get("backbone") or {})}

    def require(key: str, wanted: Any, used: Any) -> None:
        if wanted is not None and dict(flatten(wanted or None)) != dict(flatten(used or None)):
            raise PcsslError(
                f"model.{key} is {wanted!r}, but the {stored['type']} in {source} has {used!r}, "
                "and is loaded whole or not at all. Remove that setting, or pass another "
                "--pretrained."
            )

    user_settings = chosen_settings(recipe, chosen)
    require("backbone.type", user_settings.get("type"), stored["type"])
    kind = MODELS.resolve(stored)
    # The user may set what the checkpoint's backbone has and the recipe's lacks.
    own = user_settings.keys() & set(kind.free_settings)
    recipe_kind = MODELS.resolve({key: value for key, value in recipe.items() if key not in own})
    of_recipe = set(recipe_kind.free_settings) - set(kind.kept_settings(stored))
    free = [key for key in kind.free_settings if key in of_recipe | own]
    backbone = {**stored, **{key: recipe[key] for key in free if recipe.get(key) is not None}}
    defaults = {name: setting.default for name, setting in settings_of(kind).items()}
    for key, value in user_settings.items():
        require(f"backbone.{key}", value, backbone.get(key, defaults.get(key)))
    if "model.up_axis" in chosen:
        require("up_axis", config.get("up_axis"), pretrained.up_axis)
    model = {**config, "backbone": backbone}
    if model.get("up_axis", "z") != pretrained.up_axis:
        model["up_axis"] = pretrained.up_axis
    return model


def chosen_settings(backbone: Mapping[str, Any], chosen: Collection[str]) -> Tree:
    """The backbone's settings that no checkpoint may replace: the user's, and the channels."""
    names = {key.split(".")[2] for key in chosen if key.startswith("model.backbone.")}
    return {key: value for key, value in backbone.items() if key in {*names, "channels"}}


def _chosen_in(stage: Stage, chosen: Collection[str]) -> set[str]:
    """The keys without the prefixes of this stage and its case."""
    prefix = re.compile(rf"^(cases\.{stage.trial.case}\.)?(stages\.{stage.name}\.)?")
    return {prefix.sub("", key) for key in chosen}


def _announce_replaced(stage: Stage, backbone: Mapping[str, Any]) -> None:
    recipe = stage.config["model"].get("backbone") or {}
    replaced = [
        f"{key}={value!r}"
        for key, value in recipe.items()
        if value is not None and dict(flatten(value)) != dict(flatten(backbone.get(key)))
    ]
    if replaced and not stage.is_control:
        logger.info(
            f"{stage.title}: the pre-trained {backbone['type']} takes the place of the recipe's "
            f"backbone ({some(replaced, 3)})"
        )


def _with_model_parts(config: Tree, parts: Mapping[Stage, Tree]) -> Tree:
    """Set the parts at the top level if every stage takes them from there, else stage by stage."""
    config = deepcopy(config)
    models = [layer["model"] for layer in layers(config).values() if layer.get("model")]
    for model in models:
        for key in _FROM_CHECKPOINT:
            model.pop(key, None)
    first = next(iter(parts.values()))
    is_shared = all(part == first for part in parts.values())
    if is_shared and not any(model.get("_delete_") for model in models):
        config["model"] = (config.get("model") or {}) | first
        return config
    for stage, part in parts.items():
        owner = config["cases"][stage.trial.case] if stage.trial.case else config
        owner["stages"] = owner.get("stages") or {}
        overlay = owner["stages"].setdefault(stage.name, {})
        overlay["model"] = (overlay.get("model") or {}) | part
    return config


def with_adapter(model: Tree, pretrained: Checkpoint | None, source: str, is_control: bool) -> Tree:
    """The model's config with the checkpoint's own adapter, if it has one. A control has none."""
    wanted, stored = model.get("adapter"), pretrained and pretrained.model.get("adapter")
    if wanted and pretrained is None:
        raise PcsslError(
            "model.adapter tunes a pre-trained backbone. Pass --pretrained CHECKPOINT."
        )
    if is_control:
        return {key: value for key, value in model.items() if key != "adapter"}
    if not (pretrained and stored):
        return model
    pretrained.check_config(stored, source)
    if "adapter" not in settings_of(MODELS.resolve(model)) or (wanted or stored) != stored:
        raise PcsslError(
            f"{source} holds the adapter {stored}, and only a downstream task with that one can "
            "go on from it. Remove any model.adapter, or pass the checkpoint that it started from."
        )
    return model | {"adapter": stored}


def load_backbone(task: Task, pretrained: Checkpoint, source: str) -> str:
    """Load the weights, let the task wrap them, and say how much of the backbone they are."""
    backbone, stored = task.backbone, pretrained.part("backbone")
    if is_wrapped := bool(pretrained.model.get("adapter")):
        task.wrap_backbone()
    load_strictly(backbone, stored, source, backbone.optional_tensors)
    reset_emas(task)
    weights = dict(backbone.named_parameters())
    new = [name for name in weights if name not in stored]
    if new and not weights[new[0]].requires_grad:
        raise PcsslError(
            f"{source} has no {new[0]}, which a frozen backbone could never learn. Set "
            f"model.backbone.{new[0]}=None."
        )
    total = sum(weight.numel() for weight in weights.values())
    loaded = total - sum(weights[name].numel() for name in new)
    text = (
        f"loaded {math.floor(1e4 * loaded / total) / 100:g}% of the backbone ({loaded:,} of "
        f"{total:,} weights) from {source}"
    )
    if new:
        text += f"; new: {some(new)}"
    if (size := pretrained.model["backbone"].get("voxel_size")) and size != backbone.voxel_size:
        text += f"; at voxel_size={backbone.voxel_size}, and not its own {size}"
    if unused := sorted(stored.keys() - backbone.state_dict().keys()):
        text += f"; left out: {some(unused)}"
    if not is_wrapped:
        task.wrap_backbone()
    trained = sum(weight.numel() for weight in backbone.parameters() if weight.requires_grad)
    if 0 < trained < total:
        text += f"; {trained:,} of its weights train"
    return text
