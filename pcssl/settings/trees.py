"""Visiting and rewriting a config's nested dicts and lists."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any


def children(node: Any) -> dict[str, Any]:
    if isinstance(node, list | tuple):
        return {str(index): item for index, item in enumerate(node)}
    return dict(node) if isinstance(node, Mapping) else {}


def walk(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dict, list and plain value with its dotted key, a parent before its children."""
    yield prefix[:-1], node
    for name, child in children(node).items():
        yield from walk(child, f"{prefix}{name}.")


def map_tree(node: Any, change: Callable[[str, Any], Any], prefix: str = "") -> Any:
    """A copy in which `change(dotted key, node)` has replaced every node, the children first."""
    below = {key: map_tree(item, change, f"{prefix}{key}.") for key, item in children(node).items()}
    if isinstance(node, list | tuple):
        node = tuple(below.values()) if isinstance(node, tuple) else list(below.values())
    return change(prefix[:-1], below if isinstance(node, Mapping) else node)
