"""A config as a plain tree: its overlays, its references and how they merge."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from mmengine import Config, print_log
from mmengine.config import config as stock

from pcssl import CONFIGS_DIR
from pcssl.errors import PcsslError, first_line
from pcssl.evaluation.statistics.repeats import CONTROL
from pcssl.settings.trees import children, map_tree, walk

from .renamed import with_current_names

Tree = dict[str, Any]

_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
REQUIRED = ("model", "preprocessing", "train_dataloader")


def default_config() -> Tree:
    return deepcopy(_defaults())


@cache
def _defaults() -> Tree:
    return read_config(CONFIGS_DIR / "_base_" / "default_runtime.py")[0]


def settings() -> set[str]:
    """The top-level keys that pcssl reads. Any other is a variable of the config's own."""
    return {*_defaults(), *REQUIRED}


def cases(config: Tree) -> dict[str, Tree]:
    """The merged config of each case, by name. A config without cases has one, named ""."""
    named = {name: merge(config, case) for name, case in present(config["cases"]).items()}
    if config["cases"] and not named:
        raise PcsslError("Every one of the config's cases is set to None. Leave one in.")
    return named or {"": config}


def overlays(config: Mapping[str, Any]) -> dict[str, Tree]:
    """Each stage's overlay, in running order. A config without stages has one, `main`.

    If nothing is pre-trained, the from-scratch control is the only stage.
    """
    stages = present(config["stages"])
    if CONTROL in stages and not any(part.get("pretrained") for part in (config, *stages.values())):
        return {CONTROL: stages[CONTROL]}
    return stages or {"main": {}}


def present(group: Mapping[str, Tree | None] | None) -> dict[str, Tree]:
    """The cases or stages that are not switched off by None."""
    return {name: overlay for name, overlay in (group or {}).items() if overlay is not None}


def layers(config: Tree, prefix: str = "") -> dict[str, Tree]:
    """The top level and every overlay, uncopied, by the prefix of their dotted keys."""
    by_prefix = {prefix: config}
    for group in ("cases", "stages"):
        for name, overlay in present(config.get(group)).items():
            if isinstance(overlay, dict):
                by_prefix |= layers(overlay, f"{prefix}{group}.{name}.")
    return by_prefix


def views(config: Tree) -> list[Tree]:
    """The config as each stage of each case sees it."""
    return [
        merge(case, stage) for case in cases(config).values() for stage in overlays(case).values()
    ]


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and _REFERENCE.fullmatch(value) is not None


def refers_to(config: Tree, name: str) -> bool:
    """Whether some value is "${name}" or "${name.part}"."""
    starts = (f"${{{name}}}", f"${{{name}.")
    return any(isinstance(value, str) and value.startswith(starts) for _, value in flatten(config))


def without_variables(config: Tree) -> Tree:
    """The config without the top-level variables to which nothing refers."""
    known = settings()
    return {key: value for key, value in config.items() if key in known or refers_to(config, key)}


def without_unread_parts(config: Tree) -> Tree:
    """Also drop the unused keys of dict variables, so that the result loads as a config file."""
    pruned, values = without_variables(config), [value for _, value in flatten(config)]
    for name in pruned.keys() - settings():
        if isinstance(parts := pruned[name], Mapping) and f"${{{name}}}" not in values:
            pruned[name] = {key: parts[key] for key in parts if refers_to(config, f"{name}.{key}")}
    return pruned


def resolve(node: Any, scope: Tree, prefix: str = "") -> Any:
    """Replace each "${key}" by that top-level value, and "${stages.x}" by that stage's result.

    Args:
        prefix: Only the keys that start with this.
    """

    def look_up(_: str, text: Any) -> Any:
        if not (is_reference(text) and text[2:].startswith(prefix)):
            return text
        value: Any = scope
        for name in text[2:-1].split("."):
            if not isinstance(value, Mapping) or name not in value:
                raise PcsslError(
                    f"{text} names neither a key of the config nor an earlier stage. Define it, or "
                    "remove the reference."
                )
            value = value[name]
        return value

    return map_tree(node, look_up)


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


def flatten(tree: Any) -> Iterator[tuple[str, Any]]:
    """Each dotted key with its plain value."""
    for key, node in walk(tree):
        if not children(node):
            yield key, list(node) if isinstance(node, tuple) else node


def read_config(path: Path) -> tuple[Tree, str]:
    """The file merged over its bases, and the source text of all those files."""
    stock_log, stock.print_log = stock.print_log, _print_log
    try:
        config = Config.fromfile(path, lazy_import=False)
    except Exception as error:  # a config is a program, and can fail in any way
        cause = error.__cause__ or error
        raise PcsslError(
            f"The config {path} cannot be loaded: {type(cause).__name__}: {first_line(cause)}."
        ) from error
    finally:
        stock.print_log = stock_log
    return with_current_names(config.to_dict()), config.text


def _print_log(message: str, *args: Any, **kwargs: Any) -> None:
    """MMEngine announces each use of an environment variable, and pcssl sets this one itself.

    A filter on its logger would not do, since making that logger imports torch.
    """
    if "`PCSSL_CONFIGS`" not in message:
        print_log(message, *args, **kwargs)
