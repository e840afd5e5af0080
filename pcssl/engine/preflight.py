"""Finding a stage's faults before the stages ahead of it have run for hours."""

from collections.abc import Mapping
from typing import Any

from pcssl.errors import PcsslError
from pcssl.models.backbones import build_backbone
from pcssl.models.tasks import Task
from pcssl.registry import (
    HOOKS,
    LOOPS,
    MODELS,
    OPTIM_WRAPPERS,
    OPTIMIZERS,
    PARAM_SCHEDULERS,
    TRANSFORMS,
)
from pcssl.runtime.devices import default_device, training_dtype

from .stages import Stage


def check_stage(stage: Stage) -> None:
    """Look up every class and setting that the stage names, and pair its head and backbone."""
    _check_training(stage.config)
    model = stage.config["model"]
    _check_names(model)
    if issubclass(task := MODELS.resolve(model), Task):
        task.check_config(model)
    if model.get("backbone") and model.get("head") and stage.config["pretrained"] is None:
        needs = getattr(MODELS.resolve(model["head"]), "needs", ())
        build_backbone(model["backbone"]).require(needs, model["head"]["type"])


def _check_training(config: Mapping[str, Any]) -> None:
    LOOPS.resolve(config["train_cfg"])
    epochs = config["train_cfg"].get("max_epochs")
    if not isinstance(epochs, int) or epochs < 1:
        raise PcsslError(f"train_cfg.max_epochs must be a whole number from 1, not {epochs!r}.")
    training_dtype(config["amp"], default_device())

    wrapper = dict(config["optim_wrapper"])
    for key in ("constructor", "paramwise_cfg"):  # which MMEngine takes for itself
        wrapper.pop(key, None)
    OPTIM_WRAPPERS.resolve(wrapper)
    OPTIMIZERS.resolve(wrapper.get("optimizer", {}))
    schedulers = config["param_scheduler"] or []
    for scheduler in [schedulers] if isinstance(schedulers, Mapping) else schedulers:
        PARAM_SCHEDULERS.resolve(
            {key: scheduler[key] for key in scheduler.keys() - {"convert_to_iter_based"}}
        )
    for hook in filter(None, [*config["default_hooks"].values(), *config["custom_hooks"]]):
        HOOKS.resolve({key: hook[key] for key in hook.keys() - {"priority"}})


def _check_names(node: Any, key: str = "") -> None:
    if isinstance(node, Mapping):
        if "type" in node:
            (TRANSFORMS if key == "augmentations" else MODELS).resolve(node)
        for name, value in node.items():
            _check_names(value, name)
    elif isinstance(node, list | tuple):
        for value in node:
            _check_names(value, key)
