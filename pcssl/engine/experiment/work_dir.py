"""Choosing a run's folder, and keeping other runs out of it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from pcssl.errors import PcsslError
from pcssl.runtime.collectives import all_gather_object, on_main
from pcssl.runtime.files import PARTIAL_FILES
from pcssl.runtime.launching import Job
from pcssl.runtime.progress import logger

from .record_file import RECORD, read_record

_LOCK = ".lock"
_DEFAULT_PARENT = Path("work_dirs")


@dataclass(frozen=True)
class Request:
    """Which folder a run asks for.

    Args:
        name: For a folder in work_dirs/, if none is given.
        digest: A hash of the config, which tells apart several trainings of one scheduler job.
    """

    work_dir: str | Path | None
    name: str
    resume: bool = False
    job: Job = Job()  # noqa: RUF009
    digest: str = ""

    def started(self, folder: Path) -> bool:
        """Whether the folder belongs to an earlier attempt of this restarted job."""
        if not self.job.restarted or not (folder / RECORD).is_file():
            return False
        job = read_record(folder).get("job", {})
        same = self.work_dir is not None or job.get("config") == self.digest
        return same and not set(job.get("names", ())).isdisjoint(self.job.restarted)


@contextmanager
def claimed_folder(request: Request) -> Iterator[Path]:
    """A free folder, or that of the run to resume. Rank 0 holds its lock until the block ends."""
    with ExitStack() as stack:
        folder = on_main(lambda: _claim(request, stack))
        if request.resume or request.job.restarted:
            _check_run_is_visible(folder, request)
        yield folder


def run_holding(path: Path, work_dir: str | Path | None) -> Path:
    """The run folder that is, or holds, `path`. It must be `work_dir` if that is given."""
    path = path.expanduser().resolve()
    folders = (path, *path.parents)
    folder = next((folder for folder in folders if (folder / RECORD).is_file()), None)
    if folder is None:
        raise PcsslError(
            f"{path} is not part of a run folder. Pass --resume the folder that holds {RECORD}, "
            "on a disk that rank 0 sees."
        )
    if work_dir is not None and Path(work_dir).expanduser().resolve() != folder:
        raise PcsslError(f"A run resumes in its own folder, {folder}. Leave out --work-dir.")
    return folder


def _claim(request: Request, stack: ExitStack) -> Path:
    if request.work_dir is not None:
        wanted = [Path(str(request.work_dir)).expanduser()]
    else:
        earlier = _earlier_runs(request.name)
        wanted = list(filter(request.started, earlier)) or (earlier if request.resume else [])
    if wanted:
        folder = wanted[-1]
        try:
            return stack.enter_context(_locked(folder, request.resume or request.started(folder)))
        except Timeout:
            raise PcsslError(
                f"Another run is writing to {folder}. Stop it, or choose another --work-dir."
            ) from None
    for number in count(1):
        folder = _DEFAULT_PARENT / (f"{request.name}_{number}" if number > 1 else request.name)
        if not _is_taken(folder):
            with suppress(Timeout):
                return stack.enter_context(_locked(folder, resume=False))
    raise AssertionError


def _earlier_runs(name: str) -> list[Path]:
    """The default folders of that name, the newest last."""
    numbered = {
        int(match[1] or 1): record.parent
        for record in _DEFAULT_PARENT.glob(f"*/{RECORD}")
        if (match := re.fullmatch(rf"{re.escape(name)}(?:_(\d+))?", record.parent.name))
    }
    return [numbered[number] for number in sorted(numbered)]


@contextmanager
def _locked(folder: Path, resume: bool) -> Iterator[Path]:
    if not _is_lock(folder / _LOCK):  # check first, to leave no lock in a foreign folder
        _require_free(folder, resume)
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / _LOCK, timeout=0):
        _require_free(folder, resume)
        for leftover in folder.rglob(PARTIAL_FILES):
            leftover.unlink()
        try:
            yield folder
        finally:
            if not _is_taken(folder):  # a run that could not start leaves nothing behind
                with suppress(OSError):
                    (folder / _LOCK).unlink()
                    for path in new:
                        path.rmdir()


def _require_free(folder: Path, resume: bool) -> None:
    is_run = (folder / RECORD).is_file()
    if resume and is_run:
        read_record(folder)  # which refuses another program's file of that name
    elif _is_taken(folder):
        resume_hint = ", or continue its training with --resume" if is_run else ""
        raise PcsslError(
            f"{folder} already exists, and is never overwritten. Choose another "
            f"--work-dir{resume_hint}."
        )


def _is_taken(folder: Path) -> bool:
    if not folder.is_dir():
        return folder.exists()
    return any(
        not (_is_lock(path) or path.match(PARTIAL_FILES))
        and (path.is_symlink() or not path.is_dir())
        for path in folder.rglob("*")
    )


def _is_lock(path: Path) -> bool:
    """A run's lock is an empty file. Any other of that name is the user's."""
    is_file = path.name == _LOCK and path.is_file() and not path.is_symlink()
    return is_file and path.stat().st_size == 0


def _check_run_is_visible(folder: Path, request: Request) -> None:
    sees_run = all_gather_object(
        (folder / RECORD).is_file() if request.resume else request.started(folder)
    )
    if sees_run[0]:
        return
    if any(sees_run):
        raise PcsslError(
            f"Rank {sees_run.index(True)} sees a run in {folder}, but rank 0 does not, so the "
            "nodes share no disk there. Make that node the first, or copy the folder to the first."
        )
    logger.warning(
        f"{folder} holds no run to resume, so training starts from the beginning. A run that moves "
        "between nodes needs its folder on a shared disk."
    )
