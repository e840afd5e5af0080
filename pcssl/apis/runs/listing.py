"""What pcssl ships."""

import ast
import re
from collections.abc import Callable
from typing import Any

from pcssl import CONFIGS_DIR, PROJECTS_DIR
from pcssl.datasets import PointDataset
from pcssl.errors import require_choice
from pcssl.models.backbones import Backbone
from pcssl.registry import DATASETS, MODELS, Registry, shipped_projects

_PROJECT_BACKBONE = re.compile(
    r'register_module\(\)\nclass (\w+)\(\w*Backbone\):\n(?: +"""([^"\n]*))?'
)


def _methods() -> dict[str, str]:
    """From the source, so that no project is imported."""
    sources = {
        name: (PROJECTS_DIR / name / "__init__.py").read_bytes() for name in shipped_projects()
    }
    return {name: _summary(ast.get_docstring(ast.parse(text))) for name, text in sources.items()}


def _backbones() -> dict[str, str]:
    """The projects' ones are found likewise."""
    own = _classes(MODELS, Backbone)
    for path in PROJECTS_DIR.glob("*/*.py"):
        for name, text in _PROJECT_BACKBONE.findall(path.read_text(encoding="utf-8")):
            own[name] = text
    return dict(sorted(own.items()))


def _classes(registry: Registry, kind: type) -> dict[str, str]:
    registered: dict[str, Any] = registry.module_dict
    return {
        name: _summary(cls.__doc__)
        for name, cls in sorted(registered.items())
        if isinstance(cls, type) and issubclass(cls, kind)
    }


def _configs() -> dict[str, str]:
    return {
        f"{path.parent.name}/{path.stem}": _summary(path.read_text(encoding="utf-8")).lstrip("# ")
        for path in sorted(CONFIGS_DIR.glob("[!_]*/[!_]*.py"))
    }


def _summary(text: str | None) -> str:
    return (text or "").strip().partition("\n")[0]


_KINDS: dict[str, Callable[[], dict[str, str]]] = {
    "methods": _methods,
    "backbones": _backbones,
    "datasets": lambda: _classes(DATASETS, PointDataset),
    "configs": _configs,
}


def shipped(kind: str | None = None) -> dict[str, dict[str, str]]:
    """For one kind or for all: each name, with a line about it."""
    if kind is not None:
        require_choice("kind", kind, _KINDS)
    return {name: find() for name, find in _KINDS.items() if kind in (None, name)}
