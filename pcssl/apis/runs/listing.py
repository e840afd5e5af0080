"""What pcssl ships, read from its source so that nothing heavy is imported."""

import ast
import sys
from collections.abc import Callable
from pathlib import Path

from pcssl import CONFIGS_DIR, PROJECTS_DIR
from pcssl.checkpoint.catalog import KNOWN_MODELS
from pcssl.errors import require_choice
from pcssl.settings.declarations import registered_in, shipped_projects, statements

_PACKAGE = Path(__file__).parents[2]


def _methods() -> dict[str, str]:
    sources = {
        name: (PROJECTS_DIR / name / "__init__.py").read_bytes() for name in shipped_projects()
    }
    return {name: _summary(ast.get_docstring(ast.parse(text))) for name, text in sources.items()}


def _classes(registry: str, package: str, kind: str) -> dict[str, str]:
    """The registered subclasses of `kind`, in a package or a project, by their bases' names."""
    paths = [*(_PACKAGE / package).rglob("*.py"), *PROJECTS_DIR.glob("*/**/*.py")]
    sources = {path: text for path in paths if b"\nclass " in (text := path.read_bytes())}
    nodes = [node for item in sources.items() for node in statements(*item)]
    classes, family = [node for node in nodes if isinstance(node, ast.ClassDef)], {kind}
    # A class may inherit from one in a file that comes later.
    while members := {node.name for node in classes if _base_names(node) & family} - family:
        family |= members
    docstrings = {
        name: ast.get_docstring(node)
        for item in sources.items()
        for name, node in registered_in(*item)
        if node.name in family
    }
    if module := sys.modules.get("pcssl.registry"):  # which may hold a user's own classes
        for name, cls in getattr(module, registry).module_dict.items():
            if kind in (base.__name__ for base in getattr(cls, "__mro__", ())):
                docstrings[name] = cls.__doc__
    return {name: _summary(text) for name, text in sorted(docstrings.items())}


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
    "backbones": lambda: _classes("MODELS", "models/backbones", "Backbone"),
    "datasets": lambda: _classes("DATASETS", "datasets", "PointDataset"),
    "configs": _configs,
    "models": lambda: {name: str(model) for name, model in KNOWN_MODELS.items()},
}


def shipped(kind: str | None = None) -> dict[str, dict[str, str]]:
    """For one kind or for all: each name, with a line about it."""
    if kind is not None:
        require_choice("kind", kind, _KINDS)
    return {name: find() for name, find in _KINDS.items() if kind in (None, name)}
