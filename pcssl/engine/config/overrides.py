"""Applying dotted overrides to a config, and refusing those that reach nothing."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from mmengine.runner import LogProcessor

from pcssl.errors import PcsslError, suggest
from pcssl.evaluation.statistics.repeats import CONTROL
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import logger
from pcssl.settings import settings_of

from .tree import Tree, children, merge, overlays, present, refers_to, settings, views

_NEW_BACKBONE = "model.backbone.type"
# Settings that hold a dict, and that a config need not spell out before it can be overridden.
_OPEN_SETTINGS = {"channels", "episode", "clip_grad", "paramwise_cfg", "imports"}
_OPEN_SETTINGS |= {"weights", "costs", "paste", "robustness"}
# True, False, or a dict whose keys can be overridden one by one.
_SWITCHES = ("compile", "evaluation.robustness")

_USES_OF_DATA = (("train_dataloader", "dataset"), ("evaluation", "train"), ("evaluation", "test"))
# The parts of a config that no class of pcssl's checks, and their settings.
PLAIN_PARTS = {
    "train_dataloader": [
        *("dataset", "batch_size", "balance", "drop_last"),
        *("num_workers", "persistent_workers", "prefetch_factor"),
    ],
    "randomness": ["seed", "deterministic"],
    "auto_scale_lr": ["base_batch_size", "rule"],
    "env_cfg": ["cudnn_benchmark", "mp_cfg", "resource_limit"],
    "log_processor": ["type", *settings_of(LogProcessor)],
}


def apply_overrides(config: Tree, overrides: Mapping[str, Any], quietly: bool) -> None:
    # This one decides which stages run, and so what the other overrides reach.
    config["pretrained"] = overrides.get("pretrained", config["pretrained"])
    # A whole part comes before its settings, or it would undo them.
    for key in sorted(overrides, key=lambda key: (key.count("."), key != _NEW_BACKBONE)):
        for switch in _SWITCHES:
            if key.startswith(f"{switch}.") and not isinstance(_value(config, switch), Mapping):
                _assign(config, switch, {})
        _check_used(config, key)
        _check_override(config, key, quietly)
        if key == _NEW_BACKBONE and config["model"]["backbone"].get("type") != overrides[key]:
            config["model"]["backbone"] = {}  # another network's sizes mean nothing to this one
        _assign(config, key, overrides[key])
        for group in ("cases", "stages"):
            members = config[group] or {}
            if not isinstance(members, Mapping) or not all(
                isinstance(each, Mapping | None) for each in members.values()
            ):
                raise PcsslError(f"{group} must be a dict of overlays by name, not {members!r}.")


def _value(config: Tree, key: str) -> Any:
    node: Any = config
    for name in key.split("."):
        node = children(node).get(name)
    return node


def _check_used(config: Tree, key: str) -> None:
    top, device = key.partition(".")[0], default_device().type
    if top in config.keys() - settings() and not refers_to(config, top):
        raise PcsslError(
            f"{key} would have no effect, since nothing in the config refers to it as "
            f'"${{{top}}}". Override the setting that holds its value.'
        )
    if key.startswith("auto.") and config["auto"] is None:
        raise PcsslError(
            f"{key} would have no effect, since this config has its own preprocessing. Use a "
            "recipe for your own files, such as pointsd/folder."
        )
    if key.startswith("by_device.") and key.split(".")[1] != device:
        raise PcsslError(f"{key} would have no effect here. Override by_device.{device}.")


def _check_override(config: Tree, key: str, quietly: bool) -> None:
    path, stages = key.split("."), overlays(config)
    groups = {"stages": stages, "cases": present(config["cases"])}
    if path[0] in groups and len(path) > 2 and path[1] in groups[path[0]]:
        _check_known([merge(config, groups[path[0]][path[1]])], path[2:], key)
        return
    if path[0] == "stages" and len(path) > 2 and path[1] in present(config["stages"]):
        raise PcsslError(
            f"{key} would have no effect, since without --pretrained only the stage {CONTROL} runs."
        )
    _check_known([config, *views(config)], path, key)
    for group, members in groups.items():
        shadowing = [name for name, overlay in members.items() if _shadows(overlay, path)]
        if shadowing and len(shadowing) == len(members):
            own_keys = " or ".join(f"{group}.{name}.{key}" for name in shadowing)
            raise PcsslError(
                f"{key} would have no effect, since every {group[:-1]} sets its own. "
                f"Override {own_keys}."
            )
        if shadowing and not quietly:
            reached = ", ".join(name for name in members if name not in shadowing)
            logger.info(f"The override of {key} applies to {reached} alone.")


def _check_known(nodes: list[Any], path: Sequence[str], key: str) -> None:
    if path[0] in ("optimizers", "compile"):  # which are checked once they are merged
        return
    for depth, name in enumerate(path):
        # A registered class checks its own settings, also those that the config leaves unset.
        is_class = any(isinstance(node, Mapping) and "type" in node for node in nodes)
        levels = [children(node) for node in nodes]
        nodes = [level[name] for level in levels if name in level]
        # So does a dataset, whose type may come from the top level.
        is_class |= tuple(path[:depth]) in _USES_OF_DATA
        if is_class and (depth == len(path) - 1 or name in _OPEN_SETTINGS):
            return
        unset = PLAIN_PARTS.get(path[0], ()) if depth == 1 else ()
        if name in unset and not nodes:
            return
        if not nodes:
            known = {*unset, *(name for level in levels for name in level)}
            hint = suggest(name, known) if known else f"Set {key.rpartition('.')[0]} as a whole."
            raise PcsslError(f"The config has no key {key}. {hint}")


def _shadows(overlay: Any, path: Sequence[str]) -> bool:
    for name in path:
        if not isinstance(overlay, Mapping) or overlay.get("_delete_"):
            return True
        if name not in overlay:
            return False
        overlay = overlay[name]
    return True


def _assign(config: Tree, key: str, value: Any) -> None:
    *parents, last = key.split(".")
    node: Any = config
    with suppress(IndexError, TypeError, ValueError):
        for name, following in zip(parents, [*parents[1:], last], strict=False):
            if isinstance(node, list):
                node = node[int(name)]
            elif name in node or not following.isdigit():
                node = node.setdefault(name, {})
            else:
                raise IndexError
        node[int(last) if isinstance(node, list) else last] = deepcopy(value)
        return
    raise PcsslError(
        f"{key} cannot be set alone. Set the list or the part that holds it as a whole."
    )
