"""Where a command may write: over its own earlier output, and never over its inputs."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pcssl import io
from pcssl.errors import PcsslError
from pcssl.io.array_folders import COORDINATES
from pcssl.io.faults import check_file
from pcssl.io.formats import COPC, check_writable
from pcssl.io.marks import Origin, provenance, seal
from pcssl.runtime.cache import file_state
from pcssl.runtime.files import before_replacing, remove_partial_files

from .inputs import Inputs

_LONGEST_NAME = 255  # in bytes, on the common file systems


@dataclass(frozen=True)
class Output:
    """A file that `command` is to write. A cloud also names the `source` that it comes from."""

    path: Path
    command: str
    overwrite: bool
    source: Path | None = None

    def check_replaceable(self) -> None:
        if self.overwrite or not os.path.exists(self.path):
            return
        if reason := self._why_it_is_the_users():
            raise PcsslError(
                f"{self.path} already exists, and {reason}. Choose another name, or pass "
                "--overwrite to replace it."
            )

    def _why_it_is_the_users(self) -> str | None:
        if not self.path.is_file() or (earlier := provenance(self.path)) is None:
            return f"pcssl has no record that {self.command} wrote it"
        if earlier.is_edited:
            return f"has been changed since {earlier.origin.command} wrote it"
        if earlier.origin.command != self.command:
            return f"was written by {earlier.origin.command}, not by {self.command}"
        if not self.path.stat().st_mode & stat.S_IWUSR:
            return "is write-protected"
        if self.source is not None:
            check_file(self.source)
        if earlier.origin != Origin.of(self.command, self.source):
            return f"was not made from {self.source} as that is now"
        return None

    def state(self) -> str:
        """Changes whenever the file is written."""
        return file_state(self.path)

    @contextmanager
    def writing(self) -> Iterator[str]:
        """A context for writing the file, which records afterwards that this command wrote it.

        It yields the mark to put in a comment, for formats that have comments.
        """
        self.check_replaceable()  # again, since the work may have taken hours
        origin = Origin.of(self.command, self.source)
        sealed = []

        def finish(file: Path) -> None:
            seal(file, origin, self.path)
            sealed.append(file)

        # Sealed before it gets its name, or a kill would leave what looks like an edited file.
        with before_replacing(self.path, finish):
            yield origin.mark()
        if not sealed:
            finish(self.path)


class OutputGuard:
    """Checks the outputs of one command, before any work is done.

    Args:
        inputs: Files that are not replaced even with `overwrite`.
    """

    def __init__(self, command: str, overwrite: bool, inputs: Iterable[str | Path] = ()) -> None:
        self.command, self.overwrite = command, overwrite
        self._inputs = _identities(inputs)

    def file(self, out: str | Path, suffix: str) -> Output:
        output = Output(Path(out).expanduser(), self.command, self.overwrite)
        self._check_place(output.path)
        if output.path.suffix.lower() != suffix:
            raise PcsslError(f"{output.path} must end in {suffix}. Choose another name.")
        output.check_replaceable()
        return output

    def clouds(self, inputs: Inputs, out: str | Path) -> dict[str, Output]:
        """`out` is the file for one cloud, or a folder in which all keep their places."""
        outputs = {
            name: Output(path, self.command, self.overwrite, Path(name))
            for name, path in _cloud_paths(inputs, out).items()
        }
        for output in outputs.values():
            self._check_place(output.path)
            check_writable(output.path)
        _check_all_replaceable(outputs)
        remove_partial_files(output.path for output in outputs.values())
        return outputs

    def _check_place(self, path: Path) -> None:
        if any(len(os.fsencode(part)) > _LONGEST_NAME for part in path.parts):
            raise PcsslError(f"{path} has a name of over {_LONGEST_NAME} bytes. Shorten it.")
        if os.path.isdir(path):
            raise PcsslError(f"{path} is a folder. Name a file.")
        if _identities([path]) & self._inputs:
            raise PcsslError(f"{path} is an input, and is never overwritten. Choose another name.")
        folder = next(parent for parent in path.absolute().parents if os.path.exists(parent))
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise PcsslError(f"{path} cannot be written in {folder}. Choose another place.")


def _identities(paths: Iterable[str | Path]) -> set[tuple[int, int]]:
    """Device and inode numbers, which are the same under every name and link of a file."""
    identities = set()
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            identities.add((status.st_dev, status.st_ino))
    return identities


def _check_all_replaceable(outputs: Mapping[str, Output]) -> None:
    """Say how many files are in the way, so that --overwrite is passed knowingly."""
    problems = []
    for output in outputs.values():
        try:
            output.check_replaceable()
        except PcsslError as error:
            problems.append(str(error))
    if len(problems) > 1:
        raise PcsslError(f"{len(problems)} outputs cannot be written. The first: {problems[0]}")
    if problems:
        raise PcsslError(problems[0])


def _cloud_paths(inputs: Inputs, out: str | Path) -> dict[str, Path]:
    is_folder = str(out).endswith(("/", os.sep)) or os.path.isdir(Path(out).expanduser())
    out, files = Path(out).expanduser(), inputs.clouds
    if out.suffix.lower() in io.READABLE and not is_folder:
        if len(files) > 1:
            raise PcsslError(f"{out} is one file, for {len(files)} clouds. Name a folder.")
        return {files[0]: out}
    if out.suffix[1:2].isalpha() and len(files) == 1 and not inputs.folders and not is_folder:
        return {files[0]: out}  # meant as a file, of no known format
    for folder in inputs.folders:
        if Path(os.path.realpath(out)).is_relative_to(folder.resolve()):
            raise PcsslError(f"{out} lies within the input {folder}. Choose a folder outside.")
    sources = [Path(os.path.abspath(name)) for name in files]
    tops = [*map(os.path.abspath, inputs.folders), *(str(path.parent) for path in sources)]
    base = os.path.commonpath(tops)
    paths = {
        name: out / path.relative_to(base).with_name(_written_name(path.name))
        for name, path in zip(files, sources, strict=True)
    }
    if len(set(paths.values())) < len(paths):
        raise PcsslError(f"Two clouds would get one name in {out}. Rename one of them.")
    return paths


def _written_name(name: str) -> str:
    """A file keeps its format if that can be written. COPC becomes plain LAZ, and others PLY."""
    if name.lower().endswith(COPC):
        return f"{name[: -len(COPC)]}.laz"
    # `coord.npy` stands for a folder of arrays, and must not become one file of records.
    is_kept = Path(name).suffix.lower() in io.WRITABLE and name != COORDINATES
    return name if is_kept else f"{name}.ply"
