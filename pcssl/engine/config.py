"""Finding a config, and applying overrides so that none is without effect."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmengine import Config

from pcssl import CONFIGS_DIR
from pcssl.errors import PcsslError, first_line, suggest
from pcssl.evaluation.repeats import CONTROL
from pcssl.runtime.devices import default_device
from pcssl.runtime.progress import logger

Tree = dict[str, Any]

_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
_REQUIRED = ("model", "preprocessing", "train_dataloader")
_WHOLE_RUN = (
    "work_dir",
    "seeds",
    "folds",
    "cases",
    "keep_repeats",
    "custom_imports",
    "by_device",
    "scans",
    "budget",
    "explain",
)
_NEW_BACKBONE = "model.backbone.type"
# Settings that hold a dict, and that a config need not spell out before it can be overridden.
_OPEN_SETTINGS = ("channels", "episode")
_WHOLE_TRIAL = ("stages", "output_stage")


def find_config(name: str | Path) -> Path:
    """A path, or the name of a shipped recipe such as `pointsd/quickstart`."""
    for path in (Path(name), CONFIGS_DIR / name, CONFIGS_DIR / f"{name}.py"):
        if path.is_file():
            return path
    shipped = [f"{path.parent.name}/{path.stem}" for path in CONFIGS_DIR.glob("[!_]*/[!_]*.py")]
    raise PcsslError(
        f"{name} is neither a config file nor a shipped recipe. {suggest(str(name), shipped)}"
    )


def default_config() -> Tree:
    return _read(CONFIGS_DIR / "_base_" / "default_runtime.py")


def load_config(path: Path, overrides: Mapping[str, Any]) -> Tree:
    """The config over the default runtime, with dotted `overrides` applied."""
    defaults = default_config()
    config = merge(defaults, _read(path))
    # This one decides which stages run, and so what the other overrides reach.
    config["pretrained"] = overrides.get("pretrained", config["pretrained"])
    for key, value in sorted(overrides.items(), key=lambda item: item[0] != _NEW_BACKBONE):
        top = key.partition(".")[0]
        if top in config.keys() - {*defaults, *_REQUIRED} and not refers_to(config, top):
            raise PcsslError(
                f"{key} would have no effect, since nothing in the config refers to it as "
                f'"${{{top}}}". Override the setting that holds its value.'
            )
        if key.startswith("scans.") and config["scans"] is None:
            raise PcsslError(
                f"{key} would have no effect, since {path.name} has its own preprocessing. Use a "
                "recipe for your own files, such as pointsd/folder."
            )
        _check_override(config, key)
        if key == _NEW_BACKBONE and config["model"]["backbone"].get("type") != value:
            config["model"]["backbone"] = {}  # another network's sizes mean nothing to this one
        _assign(config, key, value)
        for group in ("cases", "stages"):
            members = config[group] or {}
            if not isinstance(members, Mapping) or not all(
                isinstance(each, Mapping | None) for each in members.values()
            ):
                raise PcsslError(f"{group} must be a dict of overlays by name, not {members!r}.")
    for group, fixed in (("cases", _WHOLE_RUN), ("stages", _WHOLE_RUN + _WHOLE_TRIAL)):
        for name, overlay in (config[group] or {}).items():
            for key in sorted(set(fixed) & set(overlay or ())):
                raise PcsslError(
                    f"{group}.{name}.{key} concerns the whole run. Set it at the top level."
                )
    if config["by_device"] is not None:
        values = {"device": config["by_device"].get(default_device().type)}
        config = resolve(config | {"by_device": None}, values, "device.")
    for view in _views(config):
        if missing := [key for key in _REQUIRED if view.get(key) is None]:
            raise PcsslError(f"{path} does not set {missing[0]}. Add it, or a _base_ that has it.")
    return config


def cases(config: Tree) -> dict[str, Tree]:
    """The whole config in each case. One set to None is left out; without any, one is unnamed."""
    named = {name: merge(config, case) for name, case in _present(config["cases"]).items()}
    if config["cases"] and not named:
        raise PcsslError("Every one of the config's cases is set to None. Leave one in.")
    return named or {"": config}


def overlays(config: Mapping[str, Any]) -> dict[str, Tree]:
    """The stages in order. One set to None is left out; a config without any has one, `main`.

    With nothing pre-trained to compare it to, the control is the only stage.
    """
    stages = _present(config["stages"])
    if CONTROL in stages and not any(each.get("pretrained") for each in (config, *stages.values())):
        return {CONTROL: stages[CONTROL]}
    return stages or {"main": {}}


def _present(group: Mapping[str, Tree | None] | None) -> dict[str, Tree]:
    return {name: overlay for name, overlay in (group or {}).items() if overlay is not None}


def _views(config: Tree) -> list[Tree]:
    """The config as each stage of each case sees it."""
    return [
        merge(case, stage) for case in cases(config).values() for stage in overlays(case).values()
    ]


def refers_to(config: Tree, name: str) -> bool:
    """Whether some value is "${name}" or "${name.part}"."""
    starts = (f"${{{name}}}", f"${{{name}.")
    return any(isinstance(value, str) and value.startswith(starts) for _, value in flatten(config))


def resolve(node: Any, scope: Tree, prefix: str = "") -> Any:
    """Replace each "${key}" by that top-level value, and "${stages.x}" by that stage's result.

    Args:
        prefix: Only the keys that start with this.
    """
    if isinstance(node, Mapping):
        return {key: resolve(value, scope, prefix) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(resolve(value, scope, prefix) for value in node)
    reference = _REFERENCE.fullmatch(node) if isinstance(node, str) else None
    if reference is None or not reference[1].startswith(prefix):
        return node
    value: Any = scope
    for name in reference[1].split("."):
        if not isinstance(value, Mapping) or name not in value:
            raise PcsslError(
                f"{node} names neither a key of the config nor an earlier stage. Define it, or "
                "remove the reference."
            )
        value = value[name]
    return value


def merge(base: Any, overlay: Any) -> Any:
    """`overlay` over `base`, copied. As in MMEngine, dicts merge unless `_delete_` is set."""
    if not isinstance(overlay, Mapping):
        return deepcopy(overlay)
    kept = base if isinstance(base, Mapping) and not overlay.get("_delete_") else {}
    merged = deepcopy(dict(kept))
    for key, value in overlay.items():
        if key in ("stages", "cases") and not kept.get(key):
            merged[key] = deepcopy(value)  # their own `_delete_` marks apply later
        elif key != "_delete_":
            merged[key] = merge(kept.get(key), value)
    return merged


def flatten(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key with its plain value."""
    if children := _children(tree):
        for key, value in children.items():
            yield from flatten(value, f"{prefix}{key}.")
    else:
        yield prefix[:-1], list(tree) if isinstance(tree, tuple) else tree


def _read(path: Path) -> Tree:
    os.environ.setdefault("PCSSL_CONFIGS", CONFIGS_DIR.as_posix())
    try:
        config = Config.fromfile(path, lazy_import=False).to_dict()
    except Exception as error:  # a config is a program, and can fail in any way
        cause = error.__cause__ or error
        raise PcsslError(
            f"The config {path} cannot be loaded: {type(cause).__name__}: {first_line(cause)}."
        ) from error
    return config


def _children(node: Any) -> dict[str, Any]:
    if isinstance(node, list | tuple):
        return {str(index): item for index, item in enumerate(node)}
    return dict(node) if isinstance(node, Mapping) else {}


def _check_override(config: Tree, key: str) -> None:
    path, stages = key.split("."), overlays(config)
    groups = {"stages": stages, "cases": _present(config["cases"])}
    if path[0] in groups and len(path) > 2 and path[1] in groups[path[0]]:
        _check_known([merge(config, groups[path[0]][path[1]])], path[2:], key)
        return
    if path[0] == "stages" and len(path) > 2 and path[1] in _present(config["stages"]):
        raise PcsslError(
            f"{key} would have no effect, since without --pretrained only the stage {CONTROL} runs."
        )
    _check_known([config, *_views(config)], path, key)
    for group, members in groups.items():
        shadowing = [name for name, overlay in members.items() if _shadows(overlay, path)]
        if shadowing and len(shadowing) == len(members):
            own_keys = " or ".join(f"{group}.{name}.{key}" for name in shadowing)
            raise PcsslError(
                f"{key} would have no effect, since every {group[:-1]} sets its own. "
                f"Override {own_keys}."
            )
        if shadowing:
            reached = ", ".join(name for name in members if name not in shadowing)
            logger.info(f"The override of {key} applies to {reached} alone.")


def _check_known(nodes: list[Any], path: Sequence[str], key: str) -> None:
    for depth, name in enumerate(path):
        # A registered class checks its own settings, also those that the config leaves unset.
        is_class = any(isinstance(node, Mapping) and "type" in node for node in nodes)
        levels = [_children(node) for node in nodes]
        nodes = [level[name] for level in levels if name in level]
        if is_class and (depth == len(path) - 1 or name in _OPEN_SETTINGS):
            return
        if not nodes:
            known = {name for level in levels for name in level}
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
