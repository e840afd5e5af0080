"""Keeping a machine's paths out of a checkpoint, in a file beside it.

A checkpoint is shared, and an absolute path tells of its author's machine and fits no other. So it
holds `<local KEY: NAME>` in that place, and `<checkpoint>.paths.json` maps each KEY to its path.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from pcssl.errors import PcsslError
from pcssl.io.faults import reading
from pcssl.runtime.collectives import on_main
from pcssl.runtime.files import read_json, write_json
from pcssl.settings.trees import map_tree

_PLACEHOLDER = re.compile(r"<local ([\w .-]+): ([^>]*)>")


def split_paths(config: Any) -> tuple[Any, dict[str, str]]:
    """The config with placeholders for its absolute paths, and those paths by their dotted keys."""
    paths: dict[str, str] = {}

    def hide(key: str, node: Any) -> Any:
        text = str(node) if isinstance(node, PurePath) else node
        if not (isinstance(text, str) and _is_absolute(text)):
            return text
        paths[key] = text
        return f"<local {key}: {Path(text).name}>"

    return map_tree(config, hide), paths


def write_paths(checkpoint: Path, paths: Mapping[str, str], run_folder: Path | None) -> None:
    """Paths within `run_folder` are stored as relative ones, so that the folder can be moved."""
    target, stored = _paths_file(checkpoint), dict(paths)
    for key, path in paths.items():
        if run_folder is not None and Path(path).is_relative_to(run_folder.resolve()):
            stored[key] = Path(os.path.relpath(path, target.parent)).as_posix()
    write_json(target, stored)


def restore_paths(config: Any, checkpoint: Path) -> Any:
    """Undo `split_paths`. An unknown path keeps its placeholder, since few uses need it."""
    if not _PLACEHOLDER.search(repr(config)):
        return config
    paths = on_main(lambda: _read_paths(_paths_file(checkpoint)))

    def restore(_: str, node: Any) -> Any:
        placeholder = _PLACEHOLDER.fullmatch(node) if isinstance(node, str) else None
        return paths.get(placeholder[1], node) if placeholder else node

    return map_tree(config, restore)


def refuse_placeholder(text: str, checkpoint: str | Path | None = None) -> None:
    """Say how to supply the path, if `text` holds a placeholder."""
    if placeholder := _PLACEHOLDER.search(text):
        key, name = placeholder.groups()
        beside = _paths_file(Path(checkpoint)) if checkpoint else "NAME.paths.json beside NAME.pth"
        raise PcsslError(
            f"{checkpoint or 'The checkpoint'} needs {name} as its {key}, and stores no path of "
            f'the machine that trained it. Write {{"{key}": "PATH"}} into {beside}, or copy that '
            "file from its run folder."
        )


def _paths_file(checkpoint: Path) -> Path:
    return checkpoint.resolve().with_suffix(".paths.json")


def _read_paths(file: Path) -> dict[str, str]:
    if not file.exists():
        return {}
    with reading(file, "a JSON object of keys and paths", "Mend it, or copy it again."):
        return {
            key: path if _is_absolute(path) else os.path.normpath(file.parent / path)
            for key, path in read_json(file).items()
        }


def _is_absolute(text: str) -> bool:
    return os.path.isabs(text.removeprefix("local-dir:"))  # timm's way to name a folder
