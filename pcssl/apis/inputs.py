"""The files that a command is given, and the guard that keeps its output off them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pcssl.errors import PcsslError
from pcssl.io.finding import find_clouds
from pcssl.runtime.progress import logger

Paths = str | Path | Iterable[str | Path]


@dataclass(frozen=True)
class Inputs:
    """Each path starts as it was given."""

    clouds: list[str]
    sheets: list[str]

    @classmethod
    def find(cls, paths: Paths) -> "Inputs":
        clouds, sheets, empty = [], [], []
        for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
            if not (path := path.expanduser()).is_dir():
                clouds.append(path.as_posix())
                continue
            found = find_clouds(path)
            clouds += [(path / name).as_posix() for name in found.clouds]
            sheets += [(path / name).as_posix() for name in found.sheets]
            if not found.clouds:
                empty.append((path, found))
            elif found.others:
                logger.info(f"Passed over in {path}, as no clouds: {found.describe_others()}")
        for path, found in empty:
            if not clouds:
                found.require_clouds(path)
            logger.warning(f"Warning: {path} holds no cloud or mesh.")
        if not clouds:
            raise PcsslError("Name at least one file or folder.")
        return cls(list(dict.fromkeys(clouds)), sheets)


def output_path(out: str | Path, suffix: str, *inputs: Iterable[str | Path]) -> Path:
    """Refuse, before any work, an output that is one of the `inputs` or cannot be written."""
    path = Path(out).expanduser()
    if path.is_dir():
        raise PcsslError(f"{path} is a folder. Name a file that ends in {suffix}.")
    if path.exists():
        status = path.stat()
        for given in (each for group in inputs for each in group):
            with suppress(OSError):
                if os.path.samestat(status, os.stat(given)):
                    raise PcsslError(
                        f"{path} is an input, and is never overwritten. Choose another name."
                    )
    if path.suffix.lower() != suffix:
        raise PcsslError(f"{path} must end in {suffix}. Choose another name.")
    folder = next(each for each in path.absolute().parents if each.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise PcsslError(f"{path} cannot be written in {folder}. Choose another place.")
    return path
