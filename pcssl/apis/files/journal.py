"""What a command has finished, so that after an interruption it can go on."""

import json
from contextlib import suppress
from pathlib import Path
from shutil import rmtree
from typing import Any
from uuid import uuid4

from pcssl import __version__
from pcssl.io.array_folders import field_files
from pcssl.runtime.cache import cache_dir, file_state, fingerprint
from pcssl.runtime.cache_limit import UNFINISHED
from pcssl.runtime.collectives import all_gather_object, barrier


class Journal:
    """A log of finished files in the cache, for resuming. A changed file counts as unfinished.

    Args:
        settings: All else that the results depend on.
    """

    def __init__(self, *settings: object) -> None:
        self.folder = cache_dir() / UNFINISHED / fingerprint(__version__, *map(repr, settings))
        self._log = self.folder / f"{uuid4().hex}.jsonl"
        self._keys: dict[str, str] = {}

    def finished(self, paths: list[str]) -> dict[str, Any]:
        """The records of those files that any rank has finished. It must come before `add`."""
        records = {}
        for log in self.folder.glob("*.jsonl"):
            for line in log.read_bytes().splitlines():
                with suppress(ValueError):  # a kill may cut the last line short
                    key, records[key] = json.loads(line)
        for path in paths:
            with suppress(OSError):
                files = Path(path), *field_files(Path(path)).values()
                self._keys[path] = fingerprint(*map(file_state, files))
        found = {path: records[key] for path, key in self._keys.items() if key in records}
        return {path: record for part in all_gather_object(found) for path, record in part.items()}

    def add(self, records: dict[str, Any]) -> None:
        """By path, anything that JSON can hold."""
        lines = [json.dumps([self._keys[p], records[p]]) + "\n" for p in records if p in self._keys]
        with suppress(OSError):  # which only loses the means to go on
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._log.open("a") as stream:
                stream.writelines(lines)

    def delete(self) -> None:
        """Once the command's output is whole."""
        barrier()
        rmtree(self.folder, ignore_errors=True)
