"""The options that `train` and `test` share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcssl.engine.config import Tree, find_config, load_config
from pcssl.errors import PcsslError


def configure(
    config: str | Path, cfg_options: Mapping[str, Any] | None, data: str | Path | None
) -> tuple[Tree, str]:
    """The config with its overrides, and a name for the run."""
    path = find_config(config)
    tree = load_config(path, cfg_options or {})
    if data is not None:
        if tree["data_root"] is None:
            raise PcsslError(
                f"{config} reads no data folder, so --data would have no effect. Use a config "
                "that sets data_root, such as pointsd/modelnet40_cpu."
            )
        tree["data_root"] = str(data)
    for key in ("data_root", "pretrained"):
        if tree[key] is not None:
            tree[key] = absolute(tree[key])
    return tree, f"{path.resolve().parent.name}_{path.stem}"


def absolute(path: str | Path) -> str:
    """So that a run's record holds wherever it is resumed from."""
    return str(Path(str(path)).expanduser().resolve())
