"""The files that a command is given, and those of them that it cannot use."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcssl.errors import PcsslError
from pcssl.io.finding import find_clouds
from pcssl.runtime.faults import explained_memory
from pcssl.runtime.progress import logger

Paths = str | Path | Iterable[str | Path]
# A decorator for the commands that hold whole files in memory.
explains_memory = explained_memory("Free some, or cut large scans into tiles", after="")


class BadFilesError(PcsslError):
    """Some files were left out. The output holds the others, and so does `result`."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True)
class Inputs:
    """Each path starts as it was given."""

    clouds: list[str]
    sheets: list[str]
    folders: list[Path]

    @classmethod
    def find(cls, paths: Paths) -> "Inputs":
        clouds, sheets, folders, empty = [], [], [], []
        for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
            if not os.path.isdir(path := path.expanduser()):
                clouds.append(path.as_posix())
                continue
            folders.append(path)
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
        return cls(list(dict.fromkeys(clouds)), sheets, folders)


def finish(result: Any, good: int, bad: dict[str, str], out: Path | None, skip_bad: bool) -> None:
    """Say what was written, and name every file that was left out."""
    if out is not None and good:
        logger.info(f"Wrote {good} row{'s' * (good != 1)} to {out}")
    if bad:
        problems = "".join(f"\n  {problem}" for problem in bad.values())
        message = f"{len(bad)} of the {good + len(bad)} files could not be used:{problems}"
        if not (skip_bad and good):
            raise BadFilesError(message, result)
        logger.warning(f"Warning: {message}")
