"""Finding the importer of another project's checkpoint."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor

from pcssl import PROJECTS_DIR
from pcssl.errors import PcsslError, first_line
from pcssl.registry import IMPORTERS
from pcssl.runtime.progress import logger
from pcssl.settings.declarations import shipped_projects

from .tensor_files import read_tensors

_CONTAINERS = ("base_model", "model", "model_state", "model_state_dict", "net", "state_dict")


class PublishedState(dict[str, Tensor]):
    """A file's weights, out of their container and without DDP's prefix, with its `config`."""

    def __init__(self, contents: Any, path: Path) -> None:
        contents = contents if isinstance(contents, Mapping) else {}
        if "pcssl_version" in contents:
            raise PcsslError(f"{path} is in pcssl's format already. Use it as it is.")
        state = next((contents[key] for key in _CONTAINERS if key in contents), contents)
        if isinstance(state, Mapping) and all(
            isinstance(key, str) and isinstance(value, Tensor) for key, value in state.items()
        ):
            self.update({key.removeprefix("module."): value for key, value in state.items()})
        config = contents.get("config")
        self.config, self.path = dict(config) if isinstance(config, Mapping) else {}, path

    @classmethod
    def read(cls, path: Path, head: Path | None = None) -> "PublishedState":
        """With the tensors of a `head` that was published in a file of its own."""
        state = cls(read_tensors(path), path)
        if head is not None:
            tensors = cls(read_tensors(head), head)
            if not tensors or tensors.keys() & state.keys():
                raise PcsslError(f"{head} is no head for {path}. Check --head.")
            state.update(tensors)
        return state


def importer_for(state: PublishedState) -> Any:
    for project in shipped_projects():
        if (PROJECTS_DIR / project / "published.py").is_file():
            try:
                import_module(f"pcssl.projects.{project}.published")
            except Exception as error:  # a broken project must not hide the others' importers
                logger.warning(
                    f"Warning: {project}'s importers are unavailable: {first_line(error)}."
                )
    importers = [cls() for cls in IMPORTERS.module_dict.values()]
    for importer in importers:
        if importer.recognises(state):
            return importer
    known = "; ".join(importer.description for importer in importers)
    raise PcsslError(
        f"{state.path} is no published checkpoint that pcssl knows. Pass one of: {known}."
    )
