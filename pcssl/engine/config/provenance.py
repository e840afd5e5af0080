"""Which of a config's settings the user chose, and which only came with a shipped recipe."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pcssl import CONFIGS_DIR
from pcssl.runtime.devices import default_device

from .loading import parse_config, source_files
from .tree import flatten, read_config


def chosen_keys(path: Path, overrides: Mapping[str, Any]) -> set[str]:
    """The dotted keys that the overrides set, or a config file that pcssl does not ship."""
    config, source = read_config(path)
    values, chosen = dict(flatten(config)), {*overrides, *dict(flatten(overrides))}
    if not _is_shipped(path):
        inherited: dict[str, Any] = {}
        for file, text in source_files(source):
            if _is_shipped(file):
                inherited.update(flatten(read_config(file)[0]))
            elif file.suffix == ".py":  # a value that equals the inherited one is chosen too
                chosen.update(_assigned_keys(parse_config(text)))
        # A config is a program, and can set a key in ways that its syntax does not show.
        chosen.update(
            key for key in values if key not in inherited or values[key] != inherited[key]
        )
    prefix = f"by_device.{default_device().type}."
    references = [
        f"${{device.{key.removeprefix(prefix)}}}" for key in chosen if key.startswith(prefix)
    ]
    return chosen | {key for key, value in values.items() if value in references}


def _is_shipped(file: Path) -> bool:
    return file.resolve().is_relative_to(CONFIGS_DIR.resolve())


def _assigned_keys(module: ast.Module) -> Iterator[str]:
    for statement in module.body:
        if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
            yield from _written_keys(statement.value, statement.targets[0].id)


def _written_keys(node: ast.expr, key: str) -> Iterator[str]:
    """`key`, or those below it if the node is written as `dict(…)` or `{…}`."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
        for keyword in node.keywords:
            yield from _written_keys(keyword.value, f"{key}.{keyword.arg}")
    elif isinstance(node, ast.Dict):
        for name, value in zip(node.keys, node.values, strict=True):
            if isinstance(name, ast.Constant):
                yield from _written_keys(value, f"{key}.{name.value!s}")
    else:
        yield key
