"""Finding a stage's faults before the stages ahead of it have run for hours."""

from collections.abc import Mapping
from typing import Any

from pcssl.errors import PcsslError, suggest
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

from .loops import TrainLoop
from .mixed_precision import MixedPrecisionOptimWrapper
from .stages import Stage

_LOADER_KEYS = {
    "dataset",
    "batch_size",
    "balance",
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
}


def check_stage(stage: Stage) -> None:
    """Look up every class and setting that the stage names, and pair its head and backbone."""
    _check_training(stage.config)
    model = stage.config["model"]
    _check_names(model)
    MODELS.require(Task, model, "model")
    MODELS.resolve(model).check_config(model)
    if model.get("backbone") and model.get("head") and stage.config["pretrained"] is None:
        needs = getattr(MODELS.resolve(model["head"]), "needs", ())
        build_backbone(model["backbone"]).require(needs, model["head"]["type"])


def _check_training(config: Mapping[str, Any]) -> None:
    LOOPS.require(TrainLoop, config["train_cfg"], "train_cfg")
    epochs = config["train_cfg"].get("max_epochs")
    if not isinstance(epochs, int) or epochs < 1:
        raise PcsslError(f"train_cfg.max_epochs must be a whole number from 1, not {epochs!r}.")
    loader = config["train_dataloader"]
    for key in loader.keys() - _LOADER_KEYS:
        raise PcsslError(f"train_dataloader has no setting {key!r}. {suggest(key, _LOADER_KEYS)}")
    for key in {"dataset", "batch_size"} - loader.keys():
        raise PcsslError(f"train_dataloader needs the setting {key!r}. Add it to the config.")
    training_dtype(config["amp"], default_device())

    wrapper = dict(config["optim_wrapper"])
    for key in ("constructor", "paramwise_cfg"):  # which MMEngine takes for itself
        wrapper.pop(key, None)
    OPTIM_WRAPPERS.require(MixedPrecisionOptimWrapper, wrapper, "optim_wrapper")
    if "amp" in wrapper:
        raise PcsslError(
            "optim_wrapper.amp would have no effect. Set the top-level amp, or pass --amp."
        )
    optimizer = dict(wrapper.get("optimizer", {}))
    kind = OPTIMIZERS.resolve(optimizer)
    rate = optimizer.get("lr", 0)
    if isinstance(rate, bool) or not isinstance(rate, int | float) or rate < 0:
        raise PcsslError(f"{kind.__name__}'s lr must be a number from 0, not {rate!r}.")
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
