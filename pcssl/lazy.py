"""Packages that import each of their names when it is first used, so that commands start fast."""

import ast
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any


def lazy_names(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A `__getattr__` and a `__dir__` for the names that a package imports under TYPE_CHECKING."""
    module = sys.modules[package]
    sources = {
        alias.name: "." * node.level + (node.module or "")
        for node in ast.walk(ast.parse(Path(str(module.__file__)).read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.level
        for alias in node.names
    }

    def find(name: str) -> Any:
        if name not in sources:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        setattr(module, name, value := getattr(import_module(sources[name], package), name))
        return value

    return find, lambda: sorted({*vars(module), *sources})
