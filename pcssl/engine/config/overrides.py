"""Applying dotted overrides to a config, and refusing those that reach nothing."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from pcssl.errors import PcsslError
from pcssl.evaluation.statistics.repeats import CONTROL
from pcssl.runtime.progress import logger
from pcssl.settings import hint_for_key
from pcssl.settings.stock import HARMLESS
from pcssl.settings.trees import children

from .schema import PLAIN_PARTS, check_overlays
from .tree import Tree, flatten, merge, overlays, present, refers_to, settings, views

_NEW_BACKBONE = "model.backbone.type"
# These dicts are merged into a class's config later, and that class checks their keys.
_OVERLAYS_ON_CLASSES = ("optimizers", "train_dataloader.dataset")


def with_flags(cfg_options: Mapping[str, Any] | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """`cfg_options` plus the command-line flags that stand for a config key, where they are set."""
    overrides = dict(cfg_options or {})
    for key, value in flags.items():
        if value is not None and overrides.setdefault(key, value) != value:
            raise PcsslError(
                f"{key} is set to {overrides[key]!r} by --cfg-options, and to {value!r} by its own "
                "option. Leave one out."
            )
    return overrides


def apply_overrides(config: Tree, overrides: Mapping[str, Any], device: str, quietly: bool) -> None:
    """Set each dotted key in place. `quietly` logs nothing about stages that it does not reach."""
    # This key decides which stages run, and so what the other overrides reach.
    config["pretrained"] = overrides.get("pretrained", config["pretrained"])
    # A whole dict is set before single keys in it, or it would undo them.
    for key in sorted(overrides, key=lambda key: (key.count("."), key != _NEW_BACKBONE)):
        if overrides[key] not in HARMLESS.get(key, ()):
            _check_used(config, key, device)
            _check_override(config, key, quietly)
        if key == _NEW_BACKBONE and dict(flatten(config)).get(key) != overrides[key]:
            _assign(config, "model.backbone", {})  # drop the old network's sizes
        # A dict replaces the old one anyway, so only an overlay has a use for `_delete_`.
        is_overlay = key.startswith(("stages", "cases", *_OVERLAYS_ON_CLASSES))
        _assign(config, key, overrides[key] if is_overlay else merge(None, overrides[key]))
        check_overlays(config)


def _check_used(config: Tree, key: str, device: str) -> None:
    top = key.partition(".")[0]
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
            usable_keys = " or ".join(f"{group}.{name}.{key}" for name in shadowing)
            raise PcsslError(
                f"{key} would have no effect, since every {group[:-1]} sets its own. "
                f"Override {usable_keys}."
            )
        if shadowing and not quietly:
            reached = ", ".join(name for name in members if name not in shadowing)
            logger.info(f"The override of {key} applies to {reached} alone.")


def _check_known(nodes: list[Any], path: Sequence[str], key: str) -> None:
    """Refuse a path that none of the `nodes` has, unless a class will check it when it is built."""
    within_class = False
    for depth, name in enumerate(path):
        parent = ".".join(path[:depth])
        within_class |= parent in _OVERLAYS_ON_CLASSES or any(
            isinstance(node, Mapping) and "type" in node for node in nodes
        )
        can_add_key = all(isinstance(node, Mapping | bool | None) for node in nodes)
        known = {child for node in nodes for child in children(node)}
        known |= PLAIN_PARTS.get(parent, {}).keys()
        if name not in known and not (within_class and can_add_key):
            hint = hint_for_key(name, known) if known else f"Set {parent} as a whole."
            raise PcsslError(f"The config has no key {key}. {hint}")
        nodes = [children(node)[name] for node in nodes if name in children(node)]


def _shadows(overlay: Any, path: Sequence[str]) -> bool:
    """Whether merging the overlay replaces the value at `path`."""
    for name in path:
        if not isinstance(overlay, Mapping) or overlay.get("_delete_"):
            return True
        if name not in overlay:
            return False
        overlay = overlay[name]
    return True


def _assign(config: Tree, key: str, value: Any) -> None:
    def updated(node: Any, path: Sequence[str]) -> Any:
        if not path:
            return deepcopy(value)
        name, *rest = path
        if isinstance(node, list | tuple) and name in children(node):
            return [updated(item, rest) if i == int(name) else item for i, item in enumerate(node)]
        if isinstance(node, dict) and (name in node or not name.isdigit()):
            return node | {name: updated(node.get(name), rest)}
        if isinstance(node, bool | None) and not name.isdigit():  # as in compile.mode=...
            return {name: updated(None, rest)}
        raise PcsslError(
            f"{key} cannot be set alone. Set the list or the part that holds it as a whole."
        )

    config.update(updated(config, key.split(".")))
