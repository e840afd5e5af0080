"""Finding a stage's faults before the stages ahead of it have run for hours."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from pcssl.errors import PcsslError, require_choice, suggest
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
    VISBACKENDS,
    VISUALIZERS,
)
from pcssl.runtime.devices import default_device, training_dtype
from pcssl.settings import settings_of

from ..config.overrides import PLAIN_PARTS
from ..optim.amp import MixedPrecisionOptimWrapper
from ..optim.builder import SCALING_POWERS, optimizer_configs
from ..plan.stages import Stage
from ..runner.loops import TrainLoop

# MMEngine's hooks that rest on its own checkpoints, or on its loop for validation.
_UNFIT_HOOKS = {
    "CheckpointHook": "Use pcssl.engine.CheckpointHook",
    "EMAHook": "Use pcssl.engine.EMAHook",
    "EarlyStoppingHook": "Use evaluation.select_on",
}
_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(
        ("sync_batch_norm", "find_unused_parameters", "keep_repeats", "explain"),
        (bool, "True or False"),
    ),
    **dict.fromkeys(("optimizers", "default_hooks", "optim_wrapper"), (Mapping, "a dict")),
    "compile": (bool | Mapping, "True, False or the arguments of torch.compile"),
    "custom_hooks": (list | tuple, "a list"),
}
_COMPILING = ["backend", "mode", "options", "fullgraph", "dynamic"]
_CLIPPING = {"norm": ["max_norm", "norm_type"], "value": ["clip_value"]}
_PARAMWISE = [
    "custom_keys",
    "bias_lr_mult",
    "bypass_duplicate",
    "layer_decay_rate",
    *(f"{kind}_decay_mult" for kind in ("bias", "norm", "dwconv", "flat")),
]


def check_stage(stage: Stage) -> None:
    """Look up every class and setting that the stage names, and pair its head and backbone."""
    config, model = stage.config, stage.config["model"]
    for name, known in PLAIN_PARTS.items():
        check_part(name, config[name], known)
    _check_loop(config)
    _check_runtime(config)
    _check_names(model)
    MODELS.require(Task, model, "model")
    kind = MODELS.resolve(model)
    for wrapper in optimizer_configs(kind, config).values():
        _check_optimizer(wrapper)
    kind.check_config(model)
    if model.get("backbone") and model.get("head") and config["pretrained"] is None:
        needs = getattr(MODELS.resolve(model["head"]), "needs", ())
        backbone = build_backbone(model["backbone"])
        backbone.require(kind.needs, kind.__name__)
        backbone.require(needs, model["head"]["type"])


def check_part(name: str, part: Any, known: Collection[str], needed: Collection[str] = ()) -> None:
    if not isinstance(part, Mapping):
        raise PcsslError(f"{name} must be a dict of settings, not {part!r}.")
    for key in sorted(part.keys() - set(known)):
        raise PcsslError(f"{name} has no setting {key!r}. {suggest(key, known)}")
    for key in sorted(set(needed) - part.keys()):
        raise PcsslError(f"{name} needs the setting {key!r}. Add it to the config.")


def _check_loop(config: Mapping[str, Any]) -> None:
    loop, loader, scaling = config["train_cfg"], config["train_dataloader"], config["auto_scale_lr"]
    LOOPS.require(TrainLoop, {"type": loop.get("type")}, "train_cfg")
    LOOPS.resolve(loop)
    check_part("train_dataloader", loader, loader, ["dataset", "batch_size"])
    _require_count("train_cfg.max_epochs", loop.get("max_epochs"))
    _require_count("train_dataloader.batch_size", loader["batch_size"])
    _require_count("train_dataloader.num_workers", loader.get("num_workers", 0), 0)
    _require_count("train_cfg.max_skipped_steps", loop.get("max_skipped_steps", 0), 0)
    for key in ("micro_batch_size", "max_steps"):
        if loop.get(key) is not None:
            _require_count(f"train_cfg.{key}", loop[key])
    if not isinstance(drop_last := loader.get("drop_last", True), bool):
        raise PcsslError(f"train_dataloader.drop_last must be True or False, not {drop_last!r}.")
    for key in ("persistent_workers", "prefetch_factor"):
        if loader.get(key) and not loader.get("num_workers"):
            raise PcsslError(f"train_dataloader.{key} needs workers. Set num_workers above 0.")
    check_part("auto_scale_lr", scaling, scaling, PLAIN_PARTS["auto_scale_lr"])
    require_choice("auto_scale_lr.rule", scaling["rule"], SCALING_POWERS)
    if scaling["base_batch_size"] is not None or scaling["rule"] != "linear":
        _require_count("auto_scale_lr.base_batch_size", scaling["base_batch_size"])


def _check_runtime(config: Mapping[str, Any]) -> None:
    training_dtype(config["amp"], default_device())
    for key, (kind, called) in _KINDS.items():
        if not isinstance(config[key], kind):
            raise PcsslError(f"{key} must be {called}, not {config[key]!r}.")
    if isinstance(config["compile"], Mapping):
        check_part("compile", config["compile"], _COMPILING)
    processes = config["env_cfg"].get("mp_cfg", {})
    check_part("env_cfg.mp_cfg", processes, ["mp_start_method", "opencv_num_threads"])
    schedulers = config["param_scheduler"] or []
    for scheduler in [schedulers] if isinstance(schedulers, Mapping) else schedulers:
        own = {key: scheduler[key] for key in scheduler.keys() - {"convert_to_iter_based"}}
        # MMEngine's schedulers pass unknown settings on, up to their last parent.
        parents = PARAM_SCHEDULERS.resolve(own).__mro__
        if getattr(parents[0], "need_val_args", False):
            raise PcsslError(f"{own['type']} would never get a score. Choose a fixed schedule.")
        known = {name for each in parents for name in inspect.signature(each.__init__).parameters}
        known -= {"self", "args", "kwargs", "optimizer"}
        check_part(str(own["type"]), own, known | {"type"})
    for name, hook in config["default_hooks"].items():
        if hook and "type" not in hook:
            named = [key for key, each in config["default_hooks"].items() if "type" in (each or ())]
            raise PcsslError(f"default_hooks has no hook {name!r}. {suggest(name, named)}")
    for hook in filter(None, [*config["default_hooks"].values(), *config["custom_hooks"]]):
        for parent in HOOKS.resolve({key: hook[key] for key in hook.keys() - {"priority"}}).__mro__:
            is_stock = parent.__module__.startswith("mmengine.")
            if is_stock and (way_out := _UNFIT_HOOKS.get(parent.__name__)):
                raise PcsslError(f"MMEngine's {parent.__name__} does not work in pcssl. {way_out}.")
    if config["visualizer"] is not None:
        VISUALIZERS.resolve(config["visualizer"])
        for backend in config["visualizer"].get("vis_backends") or ():
            VISBACKENDS.resolve(backend)


def _check_optimizer(config: Mapping[str, Any]) -> None:
    wrapper = dict(config)
    constructor, paramwise = wrapper.pop("constructor", None), wrapper.pop("paramwise_cfg", None)
    if "accumulative_counts" in wrapper:
        raise PcsslError(
            "optim_wrapper.accumulative_counts would change the batch. Set "
            "train_dataloader.batch_size for a step, and train_cfg.micro_batch_size for a pass."
        )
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
    if (clipping := wrapper.get("clip_grad")) is not None:
        _check_clipping(clipping)
    if paramwise is not None and constructor is None:
        check_part("optim_wrapper.paramwise_cfg", paramwise, _PARAMWISE)
        for key, group in paramwise.get("custom_keys", {}).items():
            known = ["lr_mult", "decay_mult", *settings_of(kind)]
            check_part(f"optim_wrapper.paramwise_cfg.custom_keys.{key}", group, known)


def _check_clipping(config: Any) -> None:
    name = "optim_wrapper.clip_grad"
    check_part(name, config, ["type", *_CLIPPING["norm"], *_CLIPPING["value"]])
    require_choice(f"{name}.type", kind := config.get("type", "norm"), _CLIPPING)
    limit = _CLIPPING[kind][0]
    check_part(f"{name} of type {kind!r}", config, ["type", *_CLIPPING[kind]], [limit])
    if not isinstance(config[limit], int | float) or config[limit] <= 0:
        raise PcsslError(f"{name}.{limit} must be a number above 0, not {config[limit]!r}.")


def _require_count(key: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise PcsslError(f"{key} must be a whole number from {least}, not {value!r}.")


def _check_names(node: Any, key: str = "") -> None:
    if isinstance(node, Mapping):
        if "type" in node:
            (TRANSFORMS if key in ("augmentations", "frame") else MODELS).resolve(node)
        for name, value in node.items():
            _check_names(value, name)
    elif isinstance(node, list | tuple):
        for value in node:
            _check_names(value, key)
