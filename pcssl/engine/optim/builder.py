"""A task's optimisers, from its stage's config."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.optim import build_optim_wrapper
from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from pcssl.datasets import PointDataset
from pcssl.datasets.loading import collate
from pcssl.datasets.transforms.frames import from_z_up
from pcssl.errors import PcsslError, suggest
from pcssl.models.tasks import Task
from pcssl.registry import OPTIMIZERS, pcssl_scope
from pcssl.runtime.devices import default_device

from ..config.tree import Tree, merge
from .amp import MixedPrecisionOptimWrapper
from .layer_decay import layer_scales

SCALING_POWERS = {"linear": 1.0, "sqrt": 0.5}
# With one of these settings, an optimiser is not fused by default.
_UNFUSED = {"foreach", "differentiable", "dampening"}
# The papers' schedule spares learned tokens from decay, and also serves networks that have none.
_TOKENS = "_token"


def optimizer_configs(kind: type[Task], config: Mapping[str, Any]) -> dict[str, Tree]:
    """`optim_wrapper` for each optimiser, under the overlay that `optimizers` may hold for it."""
    if unknown := config["optimizers"].keys() - kind.optimizers.keys():
        name = min(unknown)
        way_out = suggest(name, kind.optimizers) if kind.optimizers else "Set optim_wrapper."
        raise PcsslError(f"{kind.__name__} declares no optimiser {name!r}. {way_out}")
    return {
        name: merge(config["optim_wrapper"], config["optimizers"].get(name, {}))
        for name in kind.optimizers or ["main"]
    }


def build_optimizers(
    task: Task,
    config: Mapping[str, Any],
    batch_size: int,
    quietly: bool = False,
    dataset: PointDataset | None = None,
) -> dict[str, MixedPrecisionOptimWrapper]:
    """The task's optimisers by name.

    Args:
        quietly: Leave out `paramwise_cfg`, for which MMEngine logs a line a weight.
        dataset: For layer decay, which passes its first sample through the backbone.
    """
    scaling, built = config["auto_scale_lr"], {}
    for name, settings in optimizer_configs(type(task), config).items():
        if quietly:
            settings.pop("paramwise_cfg", None)
        optimizer = settings["optimizer"]
        if OPTIMIZERS.resolve(optimizer) in (Adam, AdamW, SGD) and not optimizer.keys() & _UNFUSED:
            settings["optimizer"] = {"fused": True, **optimizer}
        with pcssl_scope():
            built[name] = build_optim_wrapper(_part(task, name), {**settings, "amp": config["amp"]})
        if (decay_rate := layer_decay_rate(settings)) is not None:
            assert dataset is not None
            _decay_by_layer(built[name].optimizer, task, dataset, decay_rate)
        _merge_groups(built[name].optimizer)
        _zero_momentum_buffers(built[name].optimizer)
        if scaling["base_batch_size"] is not None:
            factor = (batch_size / scaling["base_batch_size"]) ** SCALING_POWERS[scaling["rule"]]
            for group in built[name].param_groups:
                group["lr"] *= factor
    return built


def layer_decay_rate(optim_wrapper: Mapping[str, Any]) -> float | None:
    rate = (optim_wrapper.get("paramwise_cfg") or {}).get("layer_decay_rate")
    if rate is not None and not (type(rate) in (int, float) and 0 < rate <= 1):
        raise PcsslError(
            "optim_wrapper.paramwise_cfg.layer_decay_rate must be above 0 and at most 1, such as "
            f"0.75, not {rate!r}."
        )
    return rate


def _decay_by_layer(optimizer: Optimizer, task: Task, dataset: PointDataset, rate: float) -> None:
    sample = from_z_up(collate([dataset[0]]).to(default_device()), task.up_axis)
    scales = layer_scales(task.backbone, lambda: task.backbone.frozen_features(sample), rate)
    for group in optimizer.param_groups:  # with a paramwise_cfg, each holds one weight
        group["lr_scale"] = scales.get(group["params"][0], 1.0)


def check_optimizers(task: Task, config: Mapping[str, Any]) -> None:
    """Refuse a weight that has not exactly one optimiser, and a setting that concerns no weight."""
    owned: set[str] = set()
    for name, settings in optimizer_configs(type(task), config).items():
        weights = dict(_part(task, name).named_parameters())
        if shared := owned & weights.keys():
            raise PcsslError(f"{min(shared)} is in two of {type(task).__name__}.optimizers.")
        owned |= weights.keys()
        for key in (settings.get("paramwise_cfg") or {}).get("custom_keys", {}):
            optional = [f"backbone.{tensor}" for tensor in task.backbone.optional_tensors]
            names = (*dict(task.named_parameters()), *optional)
            if key != _TOKENS and not any(key in weight_name for weight_name in names):
                parts = {part for path in weights for part in path.split(".") if not part.isdigit()}
                raise PcsslError(
                    f"optim_wrapper.paramwise_cfg.custom_keys has {key!r}, which is in the name of "
                    f"no weight. {suggest(key, parts)}"
                )
    for key, weight in task.named_parameters():
        if weight.requires_grad and key not in owned:
            raise PcsslError(
                f"{key} is trainable, but in none of {type(task).__name__}.optimizers."
            )


def _merge_groups(optimizer: Optimizer) -> None:
    """Join groups of equal settings. MMEngine makes one a weight, which is slow to step."""
    merged: dict[str, dict[str, Any]] = {}
    for group in optimizer.param_groups:
        settings = repr(sorted(item for item in group.items() if item[0] != "params"))
        merged.setdefault(settings, {**group, "params": []})["params"] += group["params"]
    optimizer.param_groups = list(merged.values())


def _zero_momentum_buffers(optimizer: Optimizer) -> None:
    """Fused SGD creates them in its first step, and leaves them uninitialised if it is skipped."""
    for group in optimizer.param_groups if isinstance(optimizer, SGD) else ():
        if group["fused"] and group["momentum"] and not group["dampening"]:
            for weight in group["params"]:
                optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)


def _part(task: Task, optimizer: str) -> nn.Module:
    if not task.optimizers:
        return task
    return nn.ModuleDict({name: task.get_submodule(name) for name in task.optimizers[optimizer]})
