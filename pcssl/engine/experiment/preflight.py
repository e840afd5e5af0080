"""Checking a stage's config up front, so that no fault waits for the stages before it to run."""

import inspect
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

import torch
from mmengine.runner import LogProcessor, Priority
from torch.multiprocessing import get_all_start_methods

from pcssl.errors import PcsslError, at_key, first_line, require_choice, require_count, suggest
from pcssl.models.backbones import build_backbone
from pcssl.models.tasks import Task
from pcssl.registry import (
    HOOKS,
    LOOPS,
    MODELS,
    OPTIM_WRAPPER_CONSTRUCTORS,
    OPTIM_WRAPPERS,
    OPTIMIZERS,
    PARAM_SCHEDULERS,
    TRANSFORMS,
    VISBACKENDS,
    VISUALIZERS,
    Registry,
)
from pcssl.runtime.devices import default_device, training_dtype
from pcssl.settings import STOCK_TYPES, check_keys, check_kind, check_kinds, fits, settings_of
from pcssl.settings.trees import map_tree, walk

from ..config.schema import PLAIN_PARTS, check_schema
from ..optim.amp import MixedPrecisionOptimWrapper
from ..optim.builder import SCALING_POWERS, layer_decay_rate, optimizer_configs
from ..optim.schedulers import check_param_name
from ..plan.stages import Stage
from ..runner.loops import TrainLoop

_CLIPPING = {"norm": ["max_norm", "norm_type"], "value": ["clip_value"]}
_PARAMWISE: dict[str, Any] = {
    "custom_keys": Mapping[str, Mapping],
    "bypass_duplicate": bool,
    **dict.fromkeys(("bias_lr_mult", "layer_decay_rate"), float | None),
    **{f"{kind}_decay_mult": float | None for kind in ("bias", "norm", "dwconv", "flat")},
}


def check_stage(stage: Stage) -> None:
    """Look up every class and setting that the stage names, and pair its head and backbone."""
    config, model = stage.config, stage.config["model"]
    _check_settings(config)
    require_count("train_cfg.max_epochs", config["train_cfg"].get("max_epochs"))
    task = MODELS.resolve(model)
    task.check_config(model)
    if model.get("backbone") and model.get("head") and config["pretrained"] is None:
        needs = getattr(MODELS.resolve(model["head"]), "needs", ())
        backbone = build_backbone(model["backbone"])
        backbone.require(task.needs, task.__name__)
        backbone.require(needs, model["head"]["type"])


def check_before_data(stage: Stage) -> None:
    """The checks that need no file. A setting that is None may yet follow from the data."""
    open_parts = ("model", "train_cfg", "param_scheduler", "custom_hooks")
    known = {key: map_tree(stage.config[key], _without_none) for key in open_parts}
    _check_settings(stage.config | known)


def _without_none(_: str, node: Any) -> Any:
    return {k: v for k, v in node.items() if v is not None} if isinstance(node, dict) else node


def _check_settings(config: Mapping[str, Any]) -> None:
    check_schema(config)
    _check_loop(config)
    _check_runtime(config)
    _check_hooks(config)
    MODELS.require(Task, config["model"], "model")
    for key, part in walk(config["model"], "model."):  # a transform or a module, whatever its key
        if isinstance(part, Mapping) and "type" in part:
            with at_key(key):
                _registry_of_part(part["type"]).resolve(part)
    for wrapper in optimizer_configs(MODELS.resolve(config["model"]), config).values():
        _check_optimizer(wrapper)
        _check_schedulers(config["param_scheduler"] or [], wrapper["optimizer"])


def _check_loop(config: Mapping[str, Any]) -> None:
    loop, loader, scaling = config["train_cfg"], config["train_dataloader"], config["auto_scale_lr"]
    LOOPS.require(TrainLoop, {"type": loop.get("type")}, "train_cfg")
    LOOPS.resolve(loop)
    check_keys("train_dataloader", loader, loader, ["dataset", "batch_size"])
    require_count("train_dataloader.batch_size", loader["batch_size"])
    require_count("train_dataloader.num_workers", loader.get("num_workers", 0), 0)
    require_count("train_cfg.max_skipped_steps", loop.get("max_skipped_steps", 0), 0)
    for key in ("max_epochs", "micro_batch_size", "max_steps"):
        if loop.get(key) is not None:
            require_count(f"train_cfg.{key}", loop[key])
    for key in ("persistent_workers", "prefetch_factor"):
        if loader.get(key) and not loader.get("num_workers"):
            raise PcsslError(f"train_dataloader.{key} needs workers. Set num_workers above 0.")
    check_keys("auto_scale_lr", scaling, scaling, PLAIN_PARTS["auto_scale_lr"])
    require_choice("auto_scale_lr.rule", scaling["rule"], SCALING_POWERS)
    if scaling["base_batch_size"] is not None or scaling["rule"] != "linear":
        require_count("auto_scale_lr.base_batch_size", scaling["base_batch_size"])


def _check_runtime(config: Mapping[str, Any]) -> None:
    training_dtype(config["amp"], default_device())
    if method := config["env_cfg"].get("mp_cfg", {}).get("mp_start_method"):
        require_choice("env_cfg.mp_cfg.mp_start_method", method, get_all_start_methods())
    _try_building(LogProcessor, _without(config["log_processor"], "type"))
    if config["visualizer"] is not None:
        VISUALIZERS.resolve(config["visualizer"])
        for backend in config["visualizer"].get("vis_backends") or ():
            VISBACKENDS.resolve(backend)


def _check_hooks(config: Mapping[str, Any]) -> None:
    defaults = {name: hook for name, hook in config["default_hooks"].items() if hook}
    if untyped := [name for name, hook in defaults.items() if "type" not in hook]:
        hint = suggest(untyped[0], defaults.keys() - untyped)
        raise PcsslError(f"default_hooks has no hook {untyped[0]!r}. {hint}")
    for hook in [*defaults.values(), *config["custom_hooks"]]:
        if not isinstance(priority := hook.get("priority", 0), int | Priority):
            require_choice("A hook's priority", str(priority).upper(), Priority.__members__)
        cls = HOOKS.resolve(_without(hook, "priority"))
        for parent in cls.__mro__:
            if parent.__module__.startswith("mmengine.") and parent.__name__ in STOCK_TYPES:
                hint = STOCK_TYPES[parent.__name__]
                raise PcsslError(f"MMEngine's {parent.__name__} does not work in pcssl. {hint}")
        if cls.__module__.startswith(("mmengine.", "pcssl.")):
            _try_building(cls, _without(hook, "type", "_scope_", "priority"))


def _check_schedulers(schedulers: Any, optimizer: Mapping[str, Any]) -> None:
    for scheduler in [schedulers] if isinstance(schedulers, Mapping) else schedulers:
        settings = _without(scheduler, "convert_to_iter_based")
        cls = PARAM_SCHEDULERS.resolve(settings)
        if getattr(cls, "need_val_args", False):
            raise PcsslError(f"{cls.__name__} would never get a score. Choose a fixed schedule.")
        # MMEngine's schedulers pass **kwargs on to their parents, so all of those have settings.
        parameters = {
            name: parameter
            for parent in reversed(cls.__mro__)
            for name, parameter in inspect.signature(parent.__init__).parameters.items()
            if name not in ("self", "args", "kwargs", "optimizer")
        }
        check_keys(cls.__name__, settings, {"type", "_scope_", *parameters})
        check_kinds(cls, settings, parameters)
        converts = scheduler.get("convert_to_iter_based", False)
        check_kind(f"{cls.__name__}'s convert_to_iter_based", converts, bool)
        if converts and not settings.get("by_epoch", True):
            raise PcsslError(f"{cls.__name__}'s convert_to_iter_based needs by_epoch=True.")
        check_param_name(cls, settings.get("param_name"), optimizer)
        if cls.__module__.startswith("mmengine."):
            _try_scheduler(cls, _without(settings, "type", "_scope_"))


def _try_scheduler(cls: type, settings: Mapping[str, Any]) -> None:
    """On a dummy optimiser. `param_name` has been checked against the real one."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1, momentum=0.9)
    trial = {"end": 10**6, **settings, "optimizer": optimizer}  # the runner supplies `end` too
    if "param_name" in settings:
        trial["param_name"] = "lr"
    _try_building(cls, trial)


def _check_optimizer(config: Mapping[str, Any]) -> None:
    wrapper = _without(config, "constructor", "paramwise_cfg")
    OPTIM_WRAPPERS.require(MixedPrecisionOptimWrapper, wrapper, "optim_wrapper")
    if "amp" in wrapper:
        raise PcsslError(
            "optim_wrapper.amp would have no effect. Set the top-level amp, or pass --amp."
        )
    optimizer = wrapper.get("optimizer", {})
    cls = OPTIMIZERS.resolve(optimizer)
    if not fits(rate := optimizer.get("lr", 0), float) or rate < 0:
        raise PcsslError(f"{cls.__name__}'s lr must be a number from 0, not {rate!r}.")
    if cls.__module__.startswith("torch.optim."):
        weights = [torch.zeros(2, 2, requires_grad=True, device=default_device())]
        _try_building(cls, _without(optimizer, "type", "_scope_") | {"params": weights})
    if (clipping := wrapper.get("clip_grad")) is not None:
        _check_clipping(clipping)
    if "constructor" in config:
        OPTIM_WRAPPER_CONSTRUCTORS.resolve({"type": config["constructor"]})
    elif (paramwise := config.get("paramwise_cfg")) is not None:
        _check_paramwise(paramwise, cls)
    layer_decay_rate(config)


def _check_paramwise(paramwise: Any, optimizer: type) -> None:
    name = "optim_wrapper.paramwise_cfg"
    check_keys(name, paramwise, _PARAMWISE)
    for key, value in paramwise.items():
        check_kind(f"{name}.{key}", value, _PARAMWISE[key])
    for key, group in paramwise.get("custom_keys", {}).items():
        place = f"{name}.custom_keys.{key}"
        check_keys(place, group, ["lr_mult", "decay_mult", *settings_of(optimizer)])
        check_kinds(optimizer, group, settings_of(optimizer))
        for factor in ("lr_mult", "decay_mult"):
            check_kind(f"{place}.{factor}", group.get(factor, 1), float)


def _check_clipping(config: Any) -> None:
    name = "optim_wrapper.clip_grad"
    check_keys(name, config, ["type", *_CLIPPING["norm"], *_CLIPPING["value"]])
    require_choice(f"{name}.type", kind := config.get("type", "norm"), _CLIPPING)
    limit = _CLIPPING[kind][0]
    check_keys(f"{name} of type {kind!r}", config, ["type", *_CLIPPING[kind]], [limit])
    if not isinstance(config[limit], int | float) or config[limit] <= 0:
        raise PcsslError(f"{name}.{limit} must be a number above 0, not {config[limit]!r}.")
    if config.get("norm_type") != "inf":
        check_kind(f"{name}.norm_type", config.get("norm_type", 2), float)


def _registry_of_part(name: Any) -> Registry:
    """TRANSFORMS if `name` is a transform's, or looks more like one than like a module's."""
    if isinstance(name, str) and name and not MODELS.get(name):
        TRANSFORMS.lookup(name)  # which imports the project that may register it
        nearest = get_close_matches(name, [*TRANSFORMS.module_dict, *MODELS.module_dict], n=1)
        if TRANSFORMS.get(nearest[0] if nearest else name):
            return TRANSFORMS
    return MODELS


def _try_building(cls: Callable[..., Any], settings: Mapping[str, Any]) -> None:
    """Have a class validate its settings now, and not inside the runner."""
    try:
        cls(**settings)
    except Exception as error:  # constructors raise most kinds of error on bad settings
        raise PcsslError(f"{cls.__name__} refuses its settings: {first_line(error)}.") from error


def _without(config: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in keys}
