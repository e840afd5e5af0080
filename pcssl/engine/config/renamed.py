"""Classes that the configs and records of earlier runs know by another name."""

from typing import Any

from pcssl.settings.trees import map_tree

_TYPES = {"BatchStatisticsHook": "PreciseBNHook"}


def with_current_names(config: Any) -> Any:
    """A copy of a config, or of a part of one."""
    return map_tree(config, _renamed)


def _renamed(key: str, node: Any) -> Any:
    is_type = key.rpartition(".")[2] == "type" and isinstance(node, str)
    return _TYPES.get(node, node) if is_type else node
