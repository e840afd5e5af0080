"""The options that `train` and `test` share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcssl.engine.config import Tree, find_config, load_config, refers_to
from pcssl.errors import PcsslError


def configure(
    config: str | Path, cfg_options: Mapping[str, Any] | None, data: str | Path | None
) -> tuple[Tree, str]:
    """The config with its overrides, and a name for the run."""
    path = find_config(config)
    tree = load_config(path, cfg_options or {})
    if refers_to(tree, "data_root"):
        root = data or tree.get("data_root")
        if root is None:
            raise PcsslError(f"{config} sets no data_root. Pass --data PATH.")
        tree["data_root"] = absolute(root)
    elif data is not None:
        raise PcsslError(
            f'{config} reads no data folder through "${{data_root}}", so --data would have no '
            "effect. Make that its dataset's root, or use a config such as pointsd/modelnet40_cpu."
        )
    if tree["pretrained"] is not None:
        tree["pretrained"] = absolute(tree["pretrained"])
    return tree, f"{path.resolve().parent.name}_{path.stem}"


def absolute(path: str | Path) -> str:
    """So that a run's record holds wherever it is resumed from."""
    return str(Path(str(path)).expanduser().resolve())
