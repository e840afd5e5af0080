"""Classes that the configs and records of earlier runs know by another name."""

from typing import Any

_TYPES = {"BatchStatisticsHook": "PreciseBNHook"}


def with_current_names(node: Any) -> Any:
    """A copy of a config, or of a part of one."""
    if isinstance(node, dict):
        current = {key: with_current_names(value) for key, value in node.items()}
        if isinstance(name := node.get("type"), str):
            current["type"] = _TYPES.get(name, name)
        return current
    return list(map(with_current_names, node)) if isinstance(node, list) else node
