"""What pcssl ships."""

import ast
from collections.abc import Callable
from typing import Any

from pcssl import CONFIGS_DIR, PROJECTS_DIR
from pcssl.checkpoint.catalog import KNOWN_MODELS
from pcssl.datasets import PointDataset
from pcssl.errors import require_choice
from pcssl.models.backbones import Backbone
from pcssl.registry import DATASETS, MODELS, Registry, project_declarations, shipped_projects


def _methods() -> dict[str, str]:
    """Read from the source, so that no project is imported."""
    sources = {
        name: (PROJECTS_DIR / name / "__init__.py").read_bytes() for name in shipped_projects()
    }
    return {name: _summary(ast.get_docstring(ast.parse(text))) for name, text in sources.items()}


def _classes(registry: Registry, kind: type) -> dict[str, str]:
    """The registered subclasses of `kind`. Those of projects are found by their bases' names."""
    registered: dict[str, Any] = registry.module_dict
    docstrings = {
        name: cls.__doc__
        for name, cls in registered.items()
        if isinstance(cls, type) and issubclass(cls, kind)
    }
    family = _subclass_names(kind)
    declarations = list(project_declarations())
    # A project's class may inherit from another project class, in a file that comes later.
    while members := [item for item in declarations if _base_names(item.node) & family]:
        declarations = [item for item in declarations if item not in members]
        family |= {item.node.name for item in members}
        docstrings |= {item.name: ast.get_docstring(item.node) for item in members}
    return {name: _summary(text) for name, text in sorted(docstrings.items())}


def _subclass_names(kind: type) -> set[str]:
    return {kind.__name__}.union(*map(_subclass_names, kind.__subclasses__()))


def _base_names(node: ast.AST) -> set[str]:
    return {ast.unparse(base).rpartition(".")[2] for base in getattr(node, "bases", ())}


def _configs() -> dict[str, str]:
    return {
        f"{path.parent.name}/{path.stem}": _summary(path.read_text(encoding="utf-8")).lstrip("# ")
        for path in sorted(CONFIGS_DIR.glob("[!_]*/[!_]*.py"))
    }


def _summary(text: str | None) -> str:
    return (text or "").strip().partition("\n")[0]


_KINDS: dict[str, Callable[[], dict[str, str]]] = {
    "methods": _methods,
    "backbones": lambda: _classes(MODELS, Backbone),
    "datasets": lambda: _classes(DATASETS, PointDataset),
    "configs": _configs,
    "models": lambda: {name: str(model) for name, model in KNOWN_MODELS.items()},
}


def shipped(kind: str | None = None) -> dict[str, dict[str, str]]:
    """For one kind or for all: each name, with a line about it."""
    if kind is not None:
        require_choice("kind", kind, _KINDS)
    return {name: find() for name, find in _KINDS.items() if kind in (None, name)}
