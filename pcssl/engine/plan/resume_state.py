"""The files from which a stage's training resumes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcssl.checkpoint import DamagedError, read_own, write_tensors
from pcssl.errors import PcsslError
from pcssl.runtime.collectives import on_main
from pcssl.runtime.progress import logger

FORMAT_VERSION = 1
_FORMAT = "pcssl.resume"
_KEYS = (
    "epoch",
    "iter",
    "state_dict",
    "rank_buffers",
    "optimizers",
    "schedulers",
    "sources",
    "history",
)


class ResumeFiles:
    """The newest state in a stage's folder, and the one before it."""

    def __init__(self, folder: Path) -> None:
        self.newest = folder / "resume.pth"
        self.previous = folder / "resume.previous.pth"
        self.damaged = folder / "resume.damaged.pth"

    def present(self) -> list[Path]:
        return [path for path in (self.newest, self.previous) if path.exists()]

    def write(self, state: Mapping[str, Any]) -> None:
        header = {"format": _FORMAT, "format_version": FORMAT_VERSION}
        write_tensors(self.newest, {**header, **state}, keep_as=self.previous)

    def read(self) -> dict[str, Any] | None:
        """The newest undamaged state on rank 0's disk. None if none was ever written."""
        paths = on_main(self.present)
        for path in paths:
            try:
                state = read_own(path, _FORMAT, FORMAT_VERSION)
            except DamagedError:
                continue
            if state is None or not state.keys() >= set(_KEYS):
                continue
            if path != paths[0]:
                logger.warning(f"Warning: {paths[0]} is damaged. Going on from {path.name}.")
                # The next save must not put it in the place of the good one.
                on_main(lambda: self.newest.replace(self.damaged))
            return state
        if paths:
            raise PcsslError(
                f"{' and '.join(map(str, paths))} {'are' if paths[1:] else 'is'} damaged. Restore "
                f"a copy, or delete {'them' if paths[1:] else 'it'} to start that stage again."
            )
        return None

    def delete(self) -> None:
        for path in (self.previous, self.damaged, self.newest):
            path.unlink(missing_ok=True)
