"""The tensors within nested arguments and results."""

from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any

from torch import Tensor


def flatten(value: Any) -> tuple[list[Tensor], Any]:
    """The tensors in tuples, lists, dicts and dataclasses, and a layout that holds all else."""
    tensors: list[Tensor] = []

    def layout_of(node: Any) -> Any:
        if isinstance(node, Tensor):
            tensors.append(node)
            return Tensor, None
        if isinstance(node, Mapping) or is_dataclass(node):
            items = (node if isinstance(node, Mapping) else vars(node)).items()
            return type(node), {name: layout_of(part) for name, part in items}
        is_sizes = isinstance(node, tuple) and set(map(type, node)) <= {int}
        if isinstance(node, tuple | list) and not is_sizes:
            return type(node), list(map(layout_of, node))
        return None, node

    return tensors, layout_of(value)


def unflatten(tensors: Iterable[Tensor], layout: Any) -> Any:
    """The inverse of `flatten`."""
    remaining = iter(tensors)

    def build(kind: Any, content: Any) -> Any:
        if kind is None:
            return content
        if kind is Tensor:
            return next(remaining)
        if isinstance(content, dict):
            return kind(**{name: build(*part) for name, part in content.items()})
        parts = [build(*part) for part in content]
        return kind(*parts) if hasattr(kind, "_fields") else kind(parts)

    return build(*layout)
