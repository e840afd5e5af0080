"""What source files register, read without importing them."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pcssl import PROJECTS_DIR


def shipped_projects() -> list[str]:
    return sorted(path.parent.name for path in PROJECTS_DIR.glob("*/__init__.py"))


class Declaration(NamedTuple):
    """A class or function that a project's source registers."""

    name: str
    project: str
    node: ast.ClassDef | ast.FunctionDef


def project_declarations(word: str = "register_module") -> Iterator[Declaration]:
    """What the shipped projects register, in those of their files that hold the word."""
    encoded = word.encode(errors="replace")
    for project in shipped_projects():
        for path in sorted((PROJECTS_DIR / project).rglob("*.py")):
            source = path.read_bytes()
            for name, node in registered_in(path, source) if encoded in source else ():
                yield Declaration(name, project, node)


@cache
def statements(path: Path, source: bytes) -> list[ast.stmt]:
    try:
        return ast.parse(source, path).body
    except SyntaxError:  # a broken project must not stop the others
        return []


@cache
def registered_in(path: Path, source: bytes) -> list[tuple[str, Any]]:
    """Each name that a `register_module` call in the file gives, with its definition."""
    nodes: list[ast.AST] = []
    for statement in statements(path, source):  # but not the bodies of definitions
        is_definition = isinstance(statement, ast.ClassDef | ast.FunctionDef)
        decorators = getattr(statement, "decorator_list", ())
        nodes += [statement, *decorators] if is_definition else ast.walk(statement)
    definitions = [node for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    decorated = {call: node for node in definitions for call in node.decorator_list}
    by_name, registered = {node.name: node for node in definitions}, []
    for call in nodes:
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "register_module":
            arguments = dict(zip(("name", "force", "module"), call.args, strict=False))
            arguments |= {str(keyword.arg): keyword.value for keyword in call.keywords}
            node = decorated.get(call) or by_name.get(getattr(arguments.get("module"), "id", ""))
            if node is not None:
                name = arguments.get("name")
                literals = [getattr(item, "value", None) for item in getattr(name, "elts", [name])]
                names = [literal for literal in literals if isinstance(literal, str)]
                registered += [(name, node) for name in names or [node.name]]
    return registered
