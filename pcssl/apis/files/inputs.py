"""The files that a command is given, and those of them that it cannot use."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcssl.errors import PcsslError
from pcssl.io.finding import companions_among, find_clouds
from pcssl.runtime.faults import explained_memory
from pcssl.runtime.progress import logger

Paths = str | Path | Iterable[str | Path]
# A decorator for the commands that hold whole files in memory.
explains_memory = explained_memory(
    "Free some, lower OMP_NUM_THREADS, or cut large scans into tiles", after=""
)


class BadFilesError(PcsslError):
    """Some files were left out. The output holds the others, and so does `result`."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True)
class Inputs:
    """The clouds, lists of labels and folders among a command's paths, spelled as typed."""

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
            contents = find_clouds(path)
            clouds += [(path / name).as_posix() for name in contents.clouds]
            sheets += [(path / name).as_posix() for name in contents.sheets]
            if not contents.clouds:
                empty.append((path, contents))
            elif contents.others:
                logger.info(f"Passed over in {path}, as no clouds: {contents.describe_others()}")
        for path, contents in empty:
            if not clouds:
                contents.require_clouds(path)
            logger.warning(f"Warning: {path} holds no cloud or mesh.")
        if not clouds:
            raise PcsslError("Name at least one file or folder.")
        companions = companions_among(clouds)  # a shell's pattern names them too
        return cls([n for n in dict.fromkeys(clouds) if n not in companions], sheets, folders)


def naming(path: str, problem: str) -> str:
    return problem if Path(path).name in problem else f"{path}: {problem}"


def log_rows_written(count: int, out: Path) -> None:
    logger.info(f"Wrote {count} {'row' if count == 1 else 'rows'} to {out}")


def report_bad_files(result: Any, good: int, bad: dict[str, str], skip_bad: bool) -> None:
    """Name every file that was left out: in a warning with `skip_bad`, and else in an error."""
    if bad:
        problems = "".join(f"\n  {problem}" for problem in bad.values())
        message = f"{len(bad)} of the {good + len(bad)} files could not be used:{problems}"
        if not (skip_bad and good):
            raise BadFilesError(message, result)
        logger.warning(f"Warning: {message}")
