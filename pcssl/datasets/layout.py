"""Checking a download against the layout that it should have."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pcssl.errors import PcsslError
from pcssl.io.listings import read_words
from pcssl.runtime.progress import logger

_MAX_NAMED = 10


def require_root(root: str | Path, layout: str) -> Path:
    path = Path(root).expanduser()
    if not path.is_dir():
        fault = "is not a folder" if path.exists() else "does not exist"
        raise PcsslError(f"The data root {path} {fault}. {_pass_data(layout)}")
    return path


def require_file(path: Path, layout: str) -> Path:
    if not path.is_file():
        raise PcsslError(f"{path} does not exist. {_pass_data(layout)}")
    return path


def require_match(folder: Path, pattern: str, layout: str) -> list[Path]:
    """The files that match, in order. Hidden ones, such as macOS's `._*`, do not count."""
    if paths := matching(folder, pattern):
        return paths
    raise PcsslError(f"{folder} holds no {pattern}. {_pass_data(layout)}")


def matching(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _pass_data(layout: str) -> str:
    return f"Pass --data PATH, naming a folder that holds {layout}."


def describe_missing(folder: Path, missing: Sequence[str], total: int) -> str:
    more = f", and {len(missing) - _MAX_NAMED} more" if len(missing) > _MAX_NAMED else ""
    named = ", ".join(map(repr, missing[:_MAX_NAMED]))
    return f"{folder} lacks {len(missing)} of the {total} files that it needs: {named}{more}."


def report_missing(
    folder: Path, missing: Sequence[str], total: int, layout: str, skip_missing: bool
) -> None:
    if missing and not skip_missing:
        raise PcsslError(
            f"{describe_missing(folder, missing, total)} Expected {layout}. Fetch them, "
            "or go on without them by --cfg-options dataset.skip_missing=True."
        )
    if missing:
        logger.warning(f"Warning: {describe_missing(folder, missing, total)} Skipped.")


def report_unreadable(folder: Path, bad: Mapping[str, str], total: int, skip_bad: bool) -> None:
    """Raise for unreadable files, or warn if `skip_bad`. `bad` maps each file to its error."""
    problems = "".join(f"\n  {problem}" for problem in bad.values())
    count, any_good = f"{len(bad)} of the {total} files in {folder}", len(bad) < total
    if bad and not (skip_bad and any_good):
        way_out = ", or go on without them by --skip-bad" if any_good else ""
        raise PcsslError(f"{count} cannot be read. Mend them{way_out}.{problems}")
    if bad:
        logger.warning(f"Warning: {count} are skipped, as a run's skipped.csv records.{problems}")


def listed_files(folder: Path, names: Sequence[str], layout: str, skip_missing: bool) -> list[str]:
    """The files that a split lists, without repeats. Missing ones raise unless `skip_missing`."""
    distinct = list(dict.fromkeys(names))
    if repeats := len(names) - len(distinct):
        logger.warning(f"Warning: a split of {folder} repeats {repeats} entries. Each counts once.")
    missing = [name for name in distinct if not (folder / name).is_file()]
    report_missing(folder, missing, len(distinct), layout, skip_missing)
    absent = set(missing)
    return [name for name in distinct if name not in absent]


def stack_files(listing: Path, pattern: str, layout: str, skip_missing: bool) -> list[Path]:
    """The HDF5 files that `listing` names in its folder or, without it, those that match."""
    folder = listing.parent
    if not listing.is_file():
        return require_match(folder, pattern, layout)
    names = [Path(name).name for name in read_words(listing)]  # drop the authors' directories
    return [folder / name for name in listed_files(folder, names, layout, skip_missing)]
